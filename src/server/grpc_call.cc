#include "src/server/grpc_call.h"

#include <grpcpp/server_context.h>

#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "src/access/channel.h"
#include "src/table/limits.h"

namespace embank {
namespace {

// Nothing if the caller's metadata is no number.
std::optional<uint64_t> AnnouncedBytes(const grpc::ServerContext& context) {
  const auto announced = context.client_metadata().find(kMessageBytesKey);
  if (announced == context.client_metadata().end()) return kMaxMessageBytes;
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi({announced->second.data(), announced->second.size()}, &bytes))
    return std::nullopt;
  return bytes;
}

}  // namespace

absl::Status GrpcCall::Unreadable() {
  return absl::InvalidArgumentError(absl::StrFormat(
      "no request arrived that parses and holds at most %d bytes", kMaxMessageBytes));
}

void GrpcCall::Cancel() const { context.TryCancel(); }

grpc::Status ServeGrpcCall(ServerState& state, Metrics& metrics, Watchdog& watchdog,
                           absl::string_view method, grpc::ServerContext& context,
                           absl::FunctionRef<absl::Status(GrpcCall&)> handle) {
  const std::optional<uint64_t> bytes = AnnouncedBytes(context);
  const absl::Status status =
      ServeCall(state, metrics,
                {method, TokenOf(context), absl::FromChrono(context.deadline()), bytes.value_or(0)},
                [&](Call& call) {
                  if (!bytes) {
                    return absl::InvalidArgumentError(absl::StrCat(
                        "the metadata ", kMessageBytesKey, " is no number of bytes; leave it out"));
                  }
                  GrpcCall ours{call, context, watchdog};
                  absl::Status outcome = handle(ours);
                  call.rows = ours.rows;
                  return outcome;
                });
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace embank
