#include "src/transport/grpc_status.h"

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include "src/table/partly_applied.h"

namespace embank {
namespace {

constexpr char kPartlyAppliedKey[] = "embank-partly-applied";

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context) {
  if (IsPartlyApplied(status)) context.AddTrailingMetadata(kPartlyAppliedKey, "1");
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpcStatus(const grpc::Status& status, const grpc::ClientContext& context) {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (converted.ok() || !context.GetServerTrailingMetadata().contains(kPartlyAppliedKey))
    return converted;
  return MarkPartlyApplied(converted);
}

}  // namespace embank
