#include "src/store/rounds.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/store/local_shards.h"
#include "src/store/step_builder.h"
#include "src/table/exact_math.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// How often a waiting call checks whether its caller has left or its time has run out.
constexpr absl::Duration kAbandonmentPoll = absl::Milliseconds(50);

// Sums the replicas' changes to one shard, in their order.
absl::StatusOr<Change> Sum(const std::vector<const Change*>& changes, uint32_t divisor) {
  const StandardArithmetic arithmetic;
  Change sum{.step = changes.front()->step, .transaction = changes.front()->transaction};
  std::map<uint32_t, std::vector<const Change::Part*>> by_table;
  for (const Change* change : changes) {
    sum.requests.push_back(change->requests.front());
    if (!change->transaction) sum.transaction.reset();
    for (const Change::Part& part : change->parts) by_table[part.table->number()].push_back(&part);
  }
  for (const auto& [number, parts] : by_table) {
    const Change::Part& first = *parts.front();
    size_t ids = 0;
    bool pooled = false;
    for (const Change::Part* part : parts) {
      RETURN_IF_ERROR(Annotate(first.table->CheckRate(part->learning_rate, first.learning_rate),
                               "the replicas disagree"));
      ids += part->ids.size();
      pooled = pooled || !part->terms.empty();
    }
    StepBuilder builder(
        {.table = first.table, .learning_rate = first.learning_rate, .divisor = divisor}, pooled,
        ids);
    for (const Change::Part* part : parts) builder.AddPart(*part);
    sum.parts.push_back(std::move(builder).Finish());
  }
  return sum;
}

absl::StatusOr<Votes> PrepareOrApply(Shard& shard, Change change) {
  if (change.transaction) return shard.PrepareUpdate(std::move(change));
  RETURN_IF_ERROR(shard.Apply(std::move(change)));
  return Votes{.applied = true};
}

}  // namespace

absl::StatusOr<Votes> Rounds::Join(const ReplicaInfo& replica_info, std::vector<Share> shares) {
  const absl::Time deadline = Now() + replica_info.patience;
  const auto waiter = std::make_shared<Waiter>(replica_info.index);
  RoundsByKey complete;
  {
    // Waits until no round is being prepared in these shards. Until then it is not known whether a
    // retry is a duplicate.
    const auto settled = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
      return std::ranges::none_of(shares, [&](const Share& share) ABSL_SHARED_LOCKS_REQUIRED(mu_) {
        return preparing_.contains(share.shard.get());
      });
    };
    const MutexLock lock(&mu_, absl::Condition(&settled));
    ASSIGN_OR_RETURN(complete, Deposit(replica_info, waiter, shares));
  }
  if (!complete.empty()) Prepare(std::move(complete));

  const auto over = [&] {
    return waiter->pending == 0 || waiter->votes.refused || !waiter->outcome.ok();
  };
  for (bool abandoned = false;; abandoned = replica_info.abandoned && replica_info.abandoned()) {
    const MutexLock lock(&mu_);
    if (!over() && abandoned)
      Dismiss(waiter, absl::UnavailableError("the round was interrupted; send the step again"));
    if (!over() && Now() >= deadline) GiveUp(replica_info, waiter);
    if (!mu_.AwaitWithTimeout(absl::Condition(&over), kAbandonmentPoll)) continue;
    RETURN_IF_ERROR(waiter->outcome);
    return waiter->votes;
  }
}

absl::StatusOr<Rounds::RoundsByKey> Rounds::Deposit(const ReplicaInfo& replica_info,
                                                    const std::shared_ptr<Waiter>& waiter,
                                                    std::vector<Share>& shares) {
  RETURN_IF_ERROR(claims_.Claim(replica_info));
  for (const Share& share : shares) RETURN_IF_ERROR(CheckRemembered(*share.shard, share.change));
  std::erase_if(shares, [&](const Share& share) {
    const auto& transaction = share.change.transaction;
    const std::optional<Votes> earlier = share.shard->VoteForReplica(
        share.change.requests.front(), transaction ? transaction->attempt : 0);
    if (earlier) waiter->votes.Add(*earlier);
    return earlier.has_value();
  });
  const auto key_of = [&](const Share& share) {
    return Key{
        share.change.step.value_or(0), replica_info.count, replica_info.mean, replica_info.job,
        share.shard->name(),           share.shard};
  };
  for (const Share& share : shares) {
    if (!MakeWay(key_of(share), replica_info.index, share.change)) waiter->votes.refused = true;
  }
  RoundsByKey complete;
  if (waiter->votes.refused) return complete;
  waiter->pending = shares.size();
  for (Share& share : shares) {
    const Key key = key_of(share);
    Round& round = waiting_[key];
    round[replica_info.index] = {waiter, std::move(share.change)};
    if (std::ssize(round) == replica_info.count) {
      preparing_.insert(key.shard.get());
      complete.insert(waiting_.extract(key));
    }
  }
  return complete;
}

bool Rounds::MakeWay(const Key& key, int index, const Change& change) {
  const auto round = waiting_.find(key);
  if (round == waiting_.end()) return true;
  std::vector<std::pair<std::shared_ptr<Waiter>, absl::Status>> displaced;
  for (const auto& [other, place] : round->second) {
    const bool is_same_writer =
        place.change.requests.front().writer == change.requests.front().writer;
    if (other == index && !is_same_writer) {
      displaced.emplace_back(
          place.waiter, absl::FailedPreconditionError(absl::StrFormat(
                            "another caller has sent step %d as replica %d of %d; give each worker "
                            "a number of its own",
                            key.step, index, key.count)));
    } else if (place.change.transaction && change.transaction &&
               place.change.transaction->attempt != change.transaction->attempt) {
      if (place.change.transaction->attempt > change.transaction->attempt) return false;
      displaced.emplace_back(place.waiter, absl::OkStatus());
    } else if (other == index) {
      // If the same request arrives twice, the client may be waiting for either call. So the
      // displaced one gets an error that the client retries.
      displaced.emplace_back(
          place.waiter, absl::UnavailableError("a retry has taken this call's place in its round"));
    }
  }
  for (const auto& [waiter, outcome] : displaced) Dismiss(waiter, outcome);
  return true;
}

void Rounds::Prepare(RoundsByKey complete) {
  const ChangeGate::Pass pass(gate_);
  absl::StatusOr<Votes> votes = Votes();
  for (auto& [key, round] : complete) {
    // Every shard gets the learning rate of every table. If the replicas disagree on one, the first
    // shard already fails, and no shard prepares the round.
    const auto prepare = [&, &key = key, &round = round]() -> absl::StatusOr<Votes> {
      std::vector<const Change*> changes;
      changes.reserve(round.size());
      for (const auto& [index, place] : round) changes.push_back(&place.change);
      ASSIGN_OR_RETURN(Change sum, Sum(changes, key.mean ? key.count : 1));
      const StepOrder::Application application(steps_);
      steps_.Stamp(sum);
      absl::StatusOr<Votes> own = PrepareOrApply(*key.shard, std::move(sum));
      RETURN_IF_ERROR(InDoubt(*key.shard, own.status()));
      return own;
    };
    if (votes.ok()) votes = prepare();
    const MutexLock lock(&mu_);
    preparing_.erase(preparing_.find(key.shard.get()));
    for (const auto& [index, place] : round) {
      --place.waiter->pending;
      if (votes.ok()) place.waiter->votes.Add(*votes);
      if (!votes.ok() || place.waiter->votes.refused) Dismiss(place.waiter, votes.status());
    }
  }
}

void Rounds::Dismiss(const std::shared_ptr<Waiter>& waiter, const absl::Status& outcome) {
  waiter->outcome.Update(outcome);
  waiter->votes.refused = true;
  for (auto& [key, round] : waiting_) {
    std::erase_if(round, [&](const auto& item) { return item.second.waiter == waiter; });
  }
  std::erase_if(waiting_, [](const auto& item) { return item.second.empty(); });
}

void Rounds::GiveUp(const ReplicaInfo& replica_info, const std::shared_ptr<Waiter>& waiter) {
  std::vector<std::shared_ptr<Waiter>> waiters;
  absl::Status outcome;
  for (const auto& [key, round] : waiting_) {
    if (!round.contains(waiter->index) || round.at(waiter->index).waiter != waiter) continue;
    if (outcome.ok()) outcome = NameMissing(key, replica_info.patience);
    for (const auto& [index, place] : round) waiters.push_back(place.waiter);
  }
  for (const std::shared_ptr<Waiter>& waiting : waiters) Dismiss(waiting, outcome);
}

absl::Status Rounds::NameMissing(const Key& key, absl::Duration patience) const {
  std::vector<int> missing;
  for (int index = 0; index < key.count; ++index) {
    if (!waiting_.at(key).contains(index)) missing.push_back(index);
  }
  std::string strays;
  for (const auto& [other, round] : waiting_) {
    if (other.shard != key.shard || other == key) continue;
    absl::StrAppendFormat(
        &strays, " (replica %d of %d has sent step %d for a %s%s)", round.begin()->first,
        other.count, other.step, other.mean ? "mean" : "sum",
        other.job == key.job
            ? ""
            : absl::StrFormat(", in job '%s' and not '%s'", absl::Utf8SafeCEscape(other.job),
                              absl::Utf8SafeCEscape(key.job)));
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s %s of %d did not send step %d within %s%s, so the round is not applied; check that "
      "every worker is running and takes every step, or raise the timeout",
      missing.size() == 1 ? "replica" : "replicas", absl::StrJoin(missing, ", "), key.count,
      key.step, absl::FormatDuration(absl::Ceil(patience, absl::Milliseconds(100))), strays));
}

}  // namespace embank
