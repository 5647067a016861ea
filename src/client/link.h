// A client's way to one address: the gRPC channel, the direct lane, and single attempts on them.

#pragma once

#include <memory>
#include <span>
#include <string>

#include "embank/v1/embank.grpc.pb.h"
#include "src/transport/channel.h"
#include "src/transport/lane_caller.h"
#include "src/transport/store_pin.h"

namespace embank {

// Thread-safe. The dialer and the pin must outlive it.
struct Link {
  // A `fail_fast` one soon gives up a server that hangs, since another can take over.
  Link(std::string to, const Dialer& by, StorePin& store, bool fail_fast);

  // A call that the caller makes on `stub` begins with Prepare, and StatusOf gives its outcome.
  void Prepare(grpc::ClientContext& context, absl::Time deadline, size_t message_bytes) const;
  absl::Status StatusOf(const grpc::ClientContext& context, const grpc::Status& status) const;

  // A unary method, by gRPC.
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response, absl::Time deadline) const;
  // On the lane if it can.
  absl::Status Update(v1::UpdateRequest& request, v1::UpdateResponse& response,
                      absl::Time deadline) const;
  // Unless the replica says how long the server is to wait for the others, that is until
  // `deadline`.
  absl::Status JoinRound(v1::Replica replica, std::span<v1::RoundRequest> parts,
                         v1::UpdateResponse& response, absl::Time deadline) const;

  std::string address;
  const Dialer& dialer;
  StorePin& pin;
  mutable lane::Caller lane;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Embank::Stub> stub;
};

// Whether a link's error is the refusal by a server that has another store than the pinned one.
bool IsOfOtherStore(const absl::Status& status);

}  // namespace embank
