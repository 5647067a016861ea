#include "src/transport/grpc_status.h"

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include "src/table/in_doubt.h"

namespace embank {
namespace {

constexpr char kInDoubtKey[] = "embank-in-doubt";

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context) {
  if (IsInDoubt(status)) context.AddTrailingMetadata(kInDoubtKey, "1");
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpcStatus(const grpc::Status& status, const grpc::ClientContext& context) {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (converted.ok() || !context.GetServerTrailingMetadata().contains(kInDoubtKey))
    return converted;
  return MarkInDoubt(converted);
}

}  // namespace embank
