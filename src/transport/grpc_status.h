// Converts the outcome of a call between absl::Status and gRPC. The mark of an update in doubt
// (src/table/in_doubt.h) travels as trailing metadata; other payloads are dropped.

#pragma once

#include "absl/status/status.h"

namespace grpc {
class ClientContext;
class ServerContext;
class Status;
}  // namespace grpc

namespace embank {

// For a handler that is about to return.
grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context);

// For a call that has finished.
absl::Status FromGrpcStatus(const grpc::Status& status, const grpc::ClientContext& context);

}  // namespace embank
