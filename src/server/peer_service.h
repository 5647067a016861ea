// The gRPC service that the servers of a cluster offer each other.

#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace embank {

struct ServerState;

// It refuses all calls until `state` has a node. `state` outlives the service.
std::unique_ptr<grpc::Service> NewPeerService(ServerState& state);

}  // namespace embank
