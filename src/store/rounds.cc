#include "src/store/rounds.h"

#include <algorithm>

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
  Change sum{.step = changes.front()->step};
  std::map<uint32_t, std::vector<const Change::Part*>> by_table;
  for (const Change* change : changes) {
    sum.requests.push_back(change->requests.front());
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

}  // namespace

absl::Status Rounds::Join(const ReplicaInfo& replica_info, std::vector<Share> shares) {
  const absl::Time deadline = Now() + replica_info.patience;
  const auto waiter = std::make_shared<Waiter>(replica_info.index);
  RoundsByKey complete;
  {
    // Waits until no round is being applied to these shards. Until then it is not known whether a
    // retry is a duplicate.
    const auto settled = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
      return std::ranges::none_of(shares, [&](const Share& share) ABSL_SHARED_LOCKS_REQUIRED(mu_) {
        return applying_.contains(share.shard.get());
      });
    };
    const MutexLock lock(&mu_, absl::Condition(&settled));
    ASSIGN_OR_RETURN(complete, Deposit(replica_info, waiter, shares));
  }
  if (!complete.empty()) Apply(std::move(complete));

  const auto over = [&] { return waiter->pending == 0 || !waiter->outcome.ok(); };
  for (bool abandoned = false;; abandoned = replica_info.abandoned && replica_info.abandoned()) {
    const MutexLock lock(&mu_);
    if (over()) return waiter->outcome;
    if (abandoned)
      Dismiss(waiter, absl::UnavailableError("the round was interrupted; send the step again"));
    if (Now() >= deadline) GiveUp(replica_info, waiter);
    if (mu_.AwaitWithTimeout(absl::Condition(&over), kAbandonmentPoll)) return waiter->outcome;
  }
}

absl::StatusOr<Rounds::RoundsByKey> Rounds::Deposit(const ReplicaInfo& replica_info,
                                                    const std::shared_ptr<Waiter>& waiter,
                                                    std::vector<Share>& shares) {
  for (const Share& share : shares) RETURN_IF_ERROR(CheckRemembered(*share.shard, share.change));
  std::erase_if(shares, [](const Share& share) {
    return share.shard->Classify(share.change.requests) == WriterSet::Verdict::kDuplicate;
  });
  waiter->pending = shares.size();
  RoundsByKey complete;
  for (Share& share : shares) {
    const Key key{share.change.step.value_or(0), replica_info.count, replica_info.mean,
                  share.shard};
    if (const auto round = waiting_.find(key);
        round != waiting_.end() && round->second.contains(replica_info.index)) {
      const Place& earlier = round->second.at(replica_info.index);
      const std::shared_ptr<Waiter> displaced = earlier.waiter;
      // If two attempts at the same request arrive, the client may be waiting for either of them.
      // So the displaced attempt gets an error that the client retries.
      Dismiss(displaced,
              earlier.change.requests.front().writer == share.change.requests.front().writer
                  ? absl::UnavailableError("a retry has taken this call's place in its round")
                  : absl::FailedPreconditionError(
                        absl::StrFormat("another caller has sent step %d as replica %d of %d; give "
                                        "each worker a number of its own",
                                        key.step, replica_info.index, replica_info.count)));
    }
    Round& round = waiting_[key];
    round[replica_info.index] = {waiter, std::move(share.change)};
    if (std::ssize(round) == replica_info.count) {
      applying_.insert(key.shard.get());
      complete.insert(waiting_.extract(key));
    }
  }
  return complete;
}

void Rounds::Apply(RoundsByKey complete) {
  const ReaderMutexLock cut_lock(&cut_mu_);
  absl::Status outcome;
  for (auto& [key, round] : complete) {
    // Every shard gets the learning rate of every table. If the replicas disagree on one, the first
    // shard already fails, and no shard applies the round.
    const auto apply = [&, &key = key, &round = round] {
      std::vector<const Change*> changes;
      changes.reserve(round.size());
      for (const auto& [index, place] : round) changes.push_back(&place.change);
      ASSIGN_OR_RETURN(Change sum, Sum(changes, key.mean ? key.count : 1));
      return PartlyApplied(*key.shard, key.shard->Apply(std::move(sum)).status());
    };
    if (outcome.ok()) outcome = apply();
    const MutexLock lock(&mu_);
    applying_.erase(applying_.find(key.shard.get()));
    for (const auto& [index, place] : round) {
      --place.waiter->pending;
      if (!outcome.ok()) Dismiss(place.waiter, outcome);
    }
  }
}

void Rounds::Dismiss(const std::shared_ptr<Waiter>& waiter, const absl::Status& outcome) {
  waiter->outcome.Update(outcome);
  for (auto& [key, round] : waiting_) {
    std::erase_if(round, [&](const auto& item) { return item.second.waiter == waiter; });
  }
  std::erase_if(waiting_, [](const auto& item) { return item.second.empty(); });
}

void Rounds::GiveUp(const ReplicaInfo& replica_info, const std::shared_ptr<Waiter>& waiter) {
  std::set<std::shared_ptr<Waiter>> waiters;
  absl::Status outcome;
  for (const auto& [key, round] : waiting_) {
    if (!round.contains(waiter->index) || round.at(waiter->index).waiter != waiter) continue;
    if (outcome.ok()) outcome = NameMissing(key, replica_info.patience);
    for (const auto& [index, place] : round) waiters.insert(place.waiter);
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
    absl::StrAppendFormat(&strays, " (replica %d of %d has sent step %d for a %s)",
                          round.begin()->first, other.count, other.step,
                          other.mean ? "mean" : "sum");
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s %s of %d did not send step %d within %s%s, so the round is not applied; check that "
      "every worker is running and takes every step, or raise the timeout",
      missing.size() == 1 ? "replica" : "replicas", absl::StrJoin(missing, ", "), key.count,
      key.step, absl::FormatDuration(absl::Ceil(patience, absl::Milliseconds(100))), strays));
}

}  // namespace embank
