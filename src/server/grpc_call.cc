#include "src/server/grpc_call.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "src/server/server_state.h"
#include "src/server/watchdog.h"
#include "src/table/limits.h"
#include "src/transport/channel.h"
#include "src/transport/grpc_status.h"
#include "src/transport/screening.h"
#include "src/transport/store_pin.h"
#include "storage/base/status.h"

namespace embank {

struct GrpcCall::Stream {
  using Bytes = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  grpc::ServerContext& context;
  Bytes& bytes;
  Watchdog& watchdog;

  Watchdog::Check CancelWhenOverdue(const ServerState& state, Stall stall) const {
    return [&context = context, &state, stall](absl::Duration waited) {
      if (!stall.IsOverdue(state, waited)) return false;
      context.TryCancel();
      return true;
    };
  }
};

namespace {

constexpr absl::Duration kLongestStreamStall = absl::Seconds(60);

// nullopt if the caller's metadata is not a number.
std::optional<uint64_t> AnnouncedBytes(const grpc::ServerContext& context) {
  const auto announced = context.client_metadata().find(kMessageBytesKey);
  if (announced == context.client_metadata().end()) return kMaxMessageBytes;
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi({announced->second.data(), announced->second.size()}, &bytes))
    return std::nullopt;
  return bytes;
}

absl::Status Unreadable() {
  return absl::InvalidArgumentError(absl::StrFormat(
      "no request arrived that parses and holds at most %d bytes", kMaxMessageBytes));
}

absl::Status ScreenBuffer(const google::protobuf::Descriptor& type, grpc::ByteBuffer& buffer) {
  grpc::ProtoBufferReader reader(&buffer);
  google::protobuf::io::CodedInputStream input(&reader);
  return Screen(type, input);
}

// A generated service would parse each message before anyone could look at it. On the wire, every
// kind of method is a pair of streams.
class ByteService final : public grpc::Service {
 public:
  ByteService(const std::string& name, GrpcHandlers handlers, ServerState& state, Metrics& metrics)
      : handlers_(std::move(handlers)), state_(state), metrics_(metrics) {
    namespace rpc = grpc::internal;
    for (const auto& entry : handlers_) {
      const auto serve = [&entry](ByteService* self, grpc::ServerContext* context,
                                  GrpcCall::Stream::Bytes* bytes) {
        const absl::Status status =
            self->Serve(entry.first, entry.second, {*context, *bytes, self->watchdog_});
        return ToGrpcStatus(status, *context);
      };
      AddMethod(new rpc::RpcServiceMethod(
          paths_.emplace_back(absl::StrCat("/", name, "/", entry.first)).c_str(),
          rpc::RpcMethod::BIDI_STREAMING,
          new rpc::BidiStreamingHandler<ByteService, grpc::ByteBuffer, grpc::ByteBuffer>(serve,
                                                                                         this)));
    }
  }

 private:
  absl::Status Serve(absl::string_view method, const GrpcHandlers::mapped_type& handle,
                     GrpcCall::Stream stream) {
    const std::optional<uint64_t> bytes = AnnouncedBytes(stream.context);
    const Arrival arrival{method, TokenOf(stream.context),
                          absl::FromChrono(stream.context.deadline()), bytes.value_or(0)};
    return ServeCall(state_, metrics_, arrival, [&](Call& call) {
      RETURN_IF_ERROR(CheckPinnedStore(stream.context, call.store.id()));
      if (!bytes) {
        return absl::InvalidArgumentError(absl::StrCat("the metadata ", kMessageBytesKey,
                                                       " is no number of bytes; leave it out"));
      }
      GrpcCall ours(call, stream);
      absl::Status outcome = handle(ours);
      call.rows = ours.rows;
      return outcome;
    });
  }

  const GrpcHandlers handlers_;
  std::deque<std::string> paths_;
  ServerState& state_;
  Metrics& metrics_;
  Watchdog watchdog_;
};

}  // namespace

Stall GrpcCall::StallAt(const MemoryGate* gate) const {
  return is_stream_ ? Stall{kLongestStreamStall, &state.streams} : Stall{.gate = gate};
}

absl::StatusOr<bool> GrpcCall::ReadNext(google::protobuf::Message& message) const {
  grpc::ByteBuffer buffer;
  {
    Stall stall = StallAt(message_bytes > kUnadmittedBytesPerCall ? &state.intake : nullptr);
    stall.announced_bytes = std::min<uint64_t>(message_bytes, kMaxMessageBytes);
    const Watchdog::Guard guard(stream_.watchdog, stream_.CancelWhenOverdue(state, stall));
    if (!stream_.bytes.Read(&buffer)) return false;
  }
  if (buffer.Length() / 2 > std::max<uint64_t>(message_bytes, kUnadmittedBytesPerCall)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the message has %d bytes, and its metadata %s says %d; give the true size",
                        buffer.Length(), kMessageBytesKey, message_bytes));
  }
  RETURN_IF_ERROR(ScreenBuffer(*message.GetDescriptor(), buffer));
  grpc::ProtoBufferReader reader(&buffer);
  if (!message.ParseFromZeroCopyStream(&reader)) return Unreadable();
  return true;
}

absl::Status GrpcCall::Read(google::protobuf::Message& message) const {
  ASSIGN_OR_RETURN(const bool arrived, ReadNext(message));
  return arrived ? absl::OkStatus() : Unreadable();
}

absl::Status GrpcCall::Write(const google::protobuf::Message& message) const {
  const grpc::Slice slice(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  const Watchdog::Guard guard(stream_.watchdog,
                              stream_.CancelWhenOverdue(state, StallAt(&state.calls)));
  return stream_.bytes.Write(grpc::ByteBuffer(&slice, 1))
             ? absl::OkStatus()
             : absl::CancelledError("the caller has gone");
}

bool GrpcCall::is_cancelled() const { return stream_.context.IsCancelled(); }

std::unique_ptr<grpc::Service> NewGrpcService(const std::string& name, GrpcHandlers handlers,
                                              ServerState& state, Metrics& metrics) {
  return std::make_unique<ByteService>(name, std::move(handlers), state, metrics);
}

}  // namespace embank
