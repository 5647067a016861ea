#include "src/client/link.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>

#include "absl/strings/cord.h"
#include "src/client/attempts.h"
#include "src/table/limits.h"
#include "src/transport/grpc_status.h"
#include "src/transport/split_messages.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using google::protobuf::Message;

// Lets the server be the one that ends a round, since it knows who is missing.
constexpr absl::Duration kRoundGrace = absl::Seconds(5);
constexpr absl::string_view kOtherStorePayload = "embank/other-store";

}  // namespace

Link::Link(std::string to, const Dialer& by, StorePin& store, bool fail_fast)
    : address(std::move(to)),
      dialer(by),
      pin(store),
      lane(address, dialer.credentials(), absl::Seconds(fail_fast ? 3 : 30), &pin),
      channel(dialer.Dial(address, fail_fast)),
      stub(v1::Embank::NewStub(channel)) {}

void Link::Prepare(grpc::ClientContext& context, absl::Time deadline, size_t message_bytes) const {
  context.set_deadline(absl::ToChronoTime(deadline));
  context.AddMetadata(kMessageBytesKey, std::to_string(message_bytes));
  dialer.AttachToken(context);
  pin.Attach(context);
}

absl::Status Link::StatusOf(const grpc::ClientContext& context, const grpc::Status& status) const {
  absl::Status outcome = FromGrpcStatus(status, context);
  if (pin.Accept(context) || !absl::IsFailedPrecondition(outcome)) return outcome;
  absl::Status refusal = Annotate(outcome, address);
  refusal.SetPayload(kOtherStorePayload, absl::Cord());
  return refusal;
}

absl::Status Link::Call(const std::string& method, const Message& request, Message& response,
                        absl::Time deadline) const {
  const std::string path = absl::StrCat("/", v1::Embank::service_full_name(), "/", method);
  grpc::ClientContext context;
  Prepare(context, deadline, request.ByteSizeLong());
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel).PrepareUnaryCall(
      &context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return StatusOf(context, status);
}

absl::Status Link::Update(v1::UpdateRequest& request, v1::UpdateResponse& response,
                          absl::Time deadline) const {
  const std::optional<absl::Status> direct =
      lane.Call(lane::Method::kUpdate, lane::SplitMessageOf(request),
                lane::SplitMessageOf(response), deadline);
  return direct ? *direct : Call("Update", request, response, deadline);
}

absl::Status Link::JoinRound(v1::Replica replica, std::span<v1::RoundRequest> parts,
                             v1::UpdateResponse& response, absl::Time deadline) const {
  if (!replica.has_patience_seconds()) {
    replica.set_patience_seconds(
        absl::ToDoubleSeconds(std::max(deadline - Now(), Attempts::kFirstPause)));
  }
  *parts.front().mutable_replica() = replica;
  parts.front().set_messages(static_cast<int32_t>(parts.size()));
  size_t largest = 0;
  for (const v1::RoundRequest& part : parts) largest = std::max(largest, part.ByteSizeLong());
  grpc::ClientContext context;
  Prepare(context,
          std::max(deadline, Now() + absl::Seconds(replica.patience_seconds())) + kRoundGrace,
          largest);
  const auto stream = stub->UpdateInRound(&context, &response);
  for (const v1::RoundRequest& part : parts) {
    if (!stream->Write(part)) break;
  }
  stream->WritesDone();
  return StatusOf(context, stream->Finish());
}

bool IsOfOtherStore(const absl::Status& status) {
  return status.GetPayload(kOtherStorePayload).has_value();
}

}  // namespace embank
