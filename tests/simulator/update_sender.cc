#include "tests/simulator/update_sender.h"

#include <set>

#include "src/table/partition.h"
#include "storage/base/executor.h"
#include "tests/simulator/chance.h"

namespace embank::sim {

UpdateSender::UpdateSender(World& world, int column, std::optional<int> replica)
    : world_(world),
      column_(column),
      replica_(replica),
      writer_(world.Require<v1::Writer>("opening a writer", kQuickCall, [](Server& server) {
        return server.store().OpenWriter();
      })) {
  writer_.set_sequence(1);
}

void UpdateSender::Send(const std::string& what, const Model::Update& update, int64_t step,
                        absl::FunctionRef<void(const v1::Writer&)> begin) {
  v1::Transaction transaction;
  transaction.set_messages(replica_ || Chance(0.7) ? 1 : Between(2, 3));
  if (transaction.messages() == 1 && Chance(0.5)) {
    v1::UpdateRequest request = UpdateRequestFor(kTrained, column_, update);
    request.set_step(step);
    *request.mutable_writer() = writer_;
    Call(what, request);
  } else {
    if (!replica_ && transaction.messages() == 1) begin(writer_);
    for (bool applied = false; !applied; transaction.set_attempt(transaction.attempt() + 1)) {
      v1::Transaction phase = transaction;
      while (phase.message() < phase.messages() && CallAll(what, update, step, phase))
        phase.set_message(phase.message() + 1);
      if (phase.message() < phase.messages()) continue;
      phase.clear_message();
      phase.set_commit(true);
      applied = CallAll(what, {}, step, phase);
    }
  }
  writer_.set_sequence(writer_.sequence() + transaction.messages());
}

template <typename T>
T UpdateSender::CallBehind(
    const std::string& what,
    const std::function<Handler<T>(const std::optional<v1::Receipt>&)>& make) {
  if (receipt_) {
    absl::StatusOr<T> outcome = world_.Retry(what, kQuickCall, make(receipt_));
    if (outcome.ok()) return *std::move(outcome);
    if (!absl::IsOutOfRange(outcome.status()))
      Fail(absl::StrCat(what, ": ", outcome.status().ToString()));
    receipt_.reset();
    for (const v1::UpdateRequest& request : std::exchange(kept_, {}))
      Call("a kept update", request);
  }
  return world_.Require(what, kQuickCall, make(std::nullopt));
}

void UpdateSender::SendEarly(const std::string& what, const Model::Update& update, int64_t step) {
  v1::UpdateRequest request = UpdateRequestFor(kTrained, column_, update);
  request.set_step(step);
  *request.mutable_writer() = writer_;
  writer_.set_sequence(writer_.sequence() + 1);
  const auto response = CallBehind<v1::UpdateResponse>(what, [&](const auto& after) {
    v1::UpdateRequest early = request;
    early.set_answer_early(true);
    if (after) *early.mutable_after() = *after;
    return UpdateCall(early);
  });
  kept_.push_back(request);
  receipt_ = response.receipt();
  if (response.has_receipt()) return;
  kept_.clear();
  receipt_.reset();
}

std::vector<float> UpdateSender::LookUp() {
  return CallBehind<std::vector<float>>("a lookup behind updates", [](const auto& after) {
    return LookupCall(kTrained, AllIds(), after);
  });
}

void UpdateSender::Acknowledge() {
  if (!receipt_) return;
  CallBehind<v1::UpdateResponse>("an acknowledgement", [](const auto& after) {
    v1::UpdateRequest request;
    if (after) *request.mutable_after() = *after;
    return UpdateCall(request);
  });
  kept_.clear();
  receipt_.reset();
}

v1::UpdateResponse UpdateSender::Call(const std::string& what, const v1::UpdateRequest& request) {
  const bool in_round = replica_ && !request.transaction().commit();
  return world_.Require(what, kQuickCall,
                        in_round ? RoundCall(request, replica_.value_or(0)) : UpdateCall(request));
}

bool UpdateSender::CallAll(const std::string& what, const Model::Update& update, int64_t step,
                           const v1::Transaction& transaction) {
  const uint32_t shards = world_.setup().store.shards.value_or(1);
  const uint32_t groups = std::min(shards, 2U);
  std::set<uint64_t> digests = {0};
  bool refused = false;
  ParallelFor(groups, [&](size_t group) {
    Model::Update part = update;
    std::erase_if(part, [&](const auto& row) {
      return ShardOf(row.first, shards) % groups != group ||
             row.first % transaction.messages() != transaction.message();
    });
    v1::UpdateRequest request = UpdateRequestFor(kTrained, column_, part);
    request.set_step(step);
    *request.mutable_transaction() = transaction;
    *request.mutable_writer() = writer_;
    request.mutable_writer()->set_sequence(writer_.sequence() + transaction.message());
    request.mutable_only()->set_shards(shards);
    for (uint32_t shard = group; shard < shards; shard += groups)
      request.mutable_only()->add_indexes(shard);
    const v1::UpdateResponse response = Call(what, request);
    digests.insert(response.digest());
    refused |= response.refused();
    return absl::OkStatus();
  }).IgnoreError();
  const bool goes_on = !refused && digests.size() <= 2;
  if (!goes_on) Trace(absl::StrCat(what, ": attempt ", transaction.attempt(), " is refused"));
  return goes_on;
}

}  // namespace embank::sim
