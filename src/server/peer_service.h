// The gRPC service that the servers of a cluster offer each other.

#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace embank {

struct ServerState;

// It refuses all calls until `state` has a node. That outlives it.
std::unique_ptr<grpc::Service> NewPeerService(ServerState& state);

}  // namespace embank
