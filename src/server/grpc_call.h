// A call that has come by gRPC. Its handler reads the messages itself, so that a caller is known,
// and memory set aside, before they arrive.

#pragma once

#include "src/server/call.h"
#include "src/server/watchdog.h"

namespace grpc {
class ServerContext;
class Status;
}  // namespace grpc

namespace embank {

struct GrpcCall : Call {
  grpc::ServerContext& context;
  Watchdog& watchdog;
  absl::Duration longest_stall = kLongestStall;

  // The error for a Read that fails where a message is due.
  static absl::Status Unreadable();

  // These end the call if its peer stalls.
  bool Read(auto& stream, auto& message) const {
    const Watchdog::Guard guard(watchdog, longest_stall, [this] { Cancel(); });
    return stream.Read(&message);
  }
  bool Write(auto& stream, const auto& message) const {
    const Watchdog::Guard guard(watchdog, longest_stall, [this] { Cancel(); });
    return stream.Write(message);
  }

  // The same for the handlers of Call.
  auto ReaderOf(auto& stream) const {
    return [&](auto& message) { return Read(stream, message) ? absl::OkStatus() : Unreadable(); };
  }
  auto WriterOf(auto& stream) const {
    return [&](const auto& message) { Write(stream, message); };
  }

  void Cancel() const;
};

// ServeCall, with what the context says.
grpc::Status ServeGrpcCall(ServerState& state, Metrics& metrics, Watchdog& watchdog,
                           absl::string_view method, grpc::ServerContext& context,
                           absl::FunctionRef<absl::Status(GrpcCall&)> handle);

}  // namespace embank
