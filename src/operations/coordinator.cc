#include "src/operations/coordinator.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/operations/receipts.h"
#include "src/table/in_doubt.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

std::vector<uint32_t> IndexesOf(const std::vector<bool>& shards) {
  std::vector<uint32_t> indexes;
  for (uint32_t index = 0; index < shards.size(); ++index) {
    if (shards[index]) indexes.push_back(index);
  }
  return indexes;
}

// For an error after which the update may still be committed. Errors of invalid input, of a missing
// replica and of an expired writer say that some shard has not prepared it.
absl::Status MarkIfUndecided(const absl::Status& error) {
  if (error.ok() || IsInDoubt(error) || absl::IsInvalidArgument(error) || absl::IsAborted(error) ||
      absl::IsFailedPrecondition(error))
    return error;
  return MayTakeEffect(error);
}

}  // namespace

absl::StatusOr<Coordinator> Coordinator::For(const Store& store, const Namespace& space,
                                             const v1::UpdateRequest& request,
                                             std::optional<ReplicaInfo> replica_info) {
  Coordinator coordinator(store, space);
  coordinator.replica_info_ = std::move(replica_info);
  ASSIGN_OR_RETURN(coordinator.shards_, ShardsIn(space, request.only()));
  ASSIGN_OR_RETURN(coordinator.request_, store.CheckWriter(request.writer()));
  if (request.answer_early() && !coordinator.request_)
    return absl::InvalidArgumentError("the update has answer_early and no writer; give it one");
  coordinator.answers_early_ = request.answer_early();
  if (request.has_transaction()) RETURN_IF_ERROR(coordinator.TakeTransaction(request));
  return coordinator;
}

absl::Status Coordinator::TakeTransaction(const v1::UpdateRequest& request) {
  const v1::Transaction& given = request.transaction();
  const uint32_t messages = std::max(given.messages(), 1U);
  if (!request_) return absl::InvalidArgumentError("the transaction has no writer; give it one");
  if (given.message() >= messages || given.message() >= request_->sequence) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the call is message %d of %d, with sequence number %d; count the messages from 0, and "
        "raise the sequence number with each",
        given.message(), messages, request_->sequence));
  }
  ASSIGN_OR_RETURN(const std::vector<bool> members, ShardsIn(*space_, given.shards()));
  transaction_ = {given.attempt(), given.message(), messages, IndexesOf(members)};
  if (!std::ranges::includes(transaction_->shards, IndexesOf(shards_))) {
    return absl::InvalidArgumentError(
        "the call is for shards that are not in its transaction; list those of all calls");
  }
  is_commit_ = given.commit();
  if (is_commit_ && !request.features().empty())
    return absl::InvalidArgumentError("the commit has features; send them in the first phase");
  if (replica_info_ &&
      (is_commit_ || messages > 1 || transaction_->shards.size() < members.size())) {
    return absl::InvalidArgumentError(
        "a round is prepared as one message on all shards, and committed with Update");
  }
  request_->sequence -= given.message();
  return absl::OkStatus();
}

uint64_t Coordinator::memory_bytes() const {
  // The changes of a large update may have to be read back, and all their rows with them.
  return is_commit_ && transaction_ && transaction_->messages > 1 ? 2 * kMaxMessageBytes : 0;
}

absl::StatusOr<v1::UpdateResponse> Coordinator::Run(Owner::Shards touched,
                                                    const ChangeMaker& make) const {
  v1::UpdateResponse response;
  const std::vector<uint32_t> own = IndexesOf(shards_);
  // In a cluster, the successors of a server may each find another end of its journal.
  const bool is_one_record = !replica_info_ && !store_->cluster().assigns_shards();
  if (is_commit_ && request_) {
    RETURN_IF_ERROR(Commit(*request_, own, response));
  } else if (transaction_ || (replica_info_ && own.size() < shards_.size())) {
    // Without a transaction, a round of some shards is applied in each as soon as it is complete.
    RETURN_IF_ERROR(Prepare(make(request_), own, transaction_, response));
  } else if (is_one_record && answers_early_) {
    RETURN_IF_ERROR(make(request_).ApplyWithoutWaiting());
    RETURN_IF_ERROR(IssueReceipt(*store_, response));
  } else if (is_one_record || (!replica_info_ && touched.size() <= 1)) {
    ASSIGN_OR_RETURN(const ChangeSet::Outcome outcome, make(request_).Apply());
    response.set_forwarded(outcome.forwarded);
  } else {
    const auto run = [&](RequestId request) {
      return RunBothPhases(request, replica_info_ ? own : touched, make, response);
    };
    RETURN_IF_ERROR(request_ ? run(*request_) : store_->own_writers().WithRequest(run));
  }
  return response;
}

absl::Status Coordinator::RunBothPhases(RequestId request, Owner::Shards shards,
                                        const ChangeMaker& make,
                                        v1::UpdateResponse& response) const {
  Change::Transaction transaction{.shards = {shards.begin(), shards.end()}};
  for (; transaction.attempt < kMaxUpdateAttempts; ++transaction.attempt) {
    RETURN_IF_ERROR(Prepare(make(request), shards, transaction, response));
    response.clear_digest();
    if (!response.refused()) RETURN_IF_ERROR(Commit(request, shards, response));
    if (!response.refused()) return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrFormat(
      "the shards have refused the update %d times; see `embank status`", kMaxUpdateAttempts));
}

absl::Status Coordinator::Prepare(ChangeSet changes, Owner::Shards shards,
                                  const std::optional<Change::Transaction>& transaction,
                                  v1::UpdateResponse& response) const {
  const absl::StatusOr<ChangeSet::Outcome> outcome =
      std::move(changes).Prepare(shards, transaction, replica_info_);
  RETURN_IF_ERROR(MarkIfUndecided(outcome.status()));
  response.set_forwarded(response.forwarded() || outcome->forwarded);
  response.set_refused(outcome->votes.refused);
  response.set_digest(outcome->votes.digest);
  return absl::OkStatus();
}

absl::Status Coordinator::Commit(RequestId request, Owner::Shards shards,
                                 v1::UpdateResponse& response) const {
  bool forwarded = response.forwarded();
  const absl::StatusOr<Votes> votes = space_->Poll(
      shards, [&](Owner& owner, Owner::Shards own) { return owner.Commit(own, request); },
      &forwarded);
  RETURN_IF_ERROR(MarkIfUndecided(votes.status()));
  response.set_forwarded(forwarded);
  response.set_refused(votes->missing);
  return absl::OkStatus();
}

}  // namespace embank
