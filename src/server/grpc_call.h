// Calls that come by gRPC. A handler reads its messages itself, so that the caller is known, and
// memory set aside, before they arrive.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "src/server/call.h"
#include "src/server/stall.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf
namespace grpc {
class Service;
}  // namespace grpc

namespace embank {

// The call is cancelled if sending or receiving one message stalls for too long.
class GrpcCall : public Call {
 public:
  struct Stream;

  GrpcCall(const Call& call, Stream& stream) : Call(call), stream_(stream) {}

  // False: the caller has no more. InvalidArgument: the message is malformed, past a limit, or far
  // larger than the caller has announced.
  absl::StatusOr<bool> ReadNext(google::protobuf::Message& message) const;
  // The same, but it is an error if the caller has no more.
  absl::Status Read(google::protobuf::Message& message) const;
  // Cancelled: the caller has gone.
  absl::Status Write(const google::protobuf::Message& message) const;

  bool is_cancelled() const;
  // Says that the call holds memory of ServerState::streams while it sends or receives.
  void MarkAsStream() { is_stream_ = true; }

 private:
  // `gate` is where a call that is no stream holds memory, if it does.
  Stall StallAt(const MemoryGate* gate) const;

  Stream& stream_;
  bool is_stream_ = false;
};

// By the name of the method.
using GrpcHandlers = std::map<std::string, std::function<absl::Status(GrpcCall&)>>;

// Serves each method through ServeCall. `state` and `metrics` outlive the result.
std::unique_ptr<grpc::Service> NewGrpcService(const std::string& name, GrpcHandlers handlers,
                                              ServerState& state, Metrics& metrics);

}  // namespace embank
