// The gRPC service of a Store. It only translates and admits calls; the rules are in src/operations
// and src/store.

#pragma once

#include <memory>
#include <string>
#include <vector>

namespace grpc {
class Service;
}  // namespace grpc

namespace embank {

class Metrics;
struct ServerState;

// Both arguments outlive the service. Calls are Unavailable while the state has no store.
std::unique_ptr<grpc::Service> NewService(ServerState& state, Metrics& metrics);

std::string ServiceName();
std::vector<std::string> MethodNames();

}  // namespace embank
