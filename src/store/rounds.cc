#include "src/store/rounds.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "src/store/local_shards.h"
#include "src/store/step_builder.h"
#include "src/table/exact_math.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(50);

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

absl::Status Rounds::Join(const Seat& seat, std::vector<Share> shares) {
  const absl::Time deadline = absl::Now() + seat.patience;
  const auto guest = std::make_shared<Guest>(seat.index);
  RoundsByKey complete;
  {
    // A retry cannot be judged while its first attempt is being applied.
    const auto settled = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
      return std::ranges::none_of(shares, [&](const Share& share) ABSL_SHARED_LOCKS_REQUIRED(mu_) {
        return applying_.contains(share.shard.get());
      });
    };
    const absl::MutexLock lock(&mu_, absl::Condition(&settled));
    ASSIGN_OR_RETURN(complete, Deposit(seat, guest, shares));
  }
  Apply(std::move(complete));

  const auto over = [&] { return guest->pending == 0 || !guest->outcome.ok(); };
  for (bool abandoned = false;; abandoned = seat.abandoned && seat.abandoned()) {
    const absl::MutexLock lock(&mu_);
    if (over()) return guest->outcome;
    if (abandoned)
      Dismiss(guest, absl::UnavailableError("the round was interrupted; send the step again"));
    if (absl::Now() >= deadline) GiveUp(seat, guest);
    if (mu_.AwaitWithTimeout(absl::Condition(&over), kLookInterval)) return guest->outcome;
  }
}

absl::StatusOr<Rounds::RoundsByKey> Rounds::Deposit(const Seat& seat,
                                                    const std::shared_ptr<Guest>& guest,
                                                    std::vector<Share>& shares) {
  for (const Share& share : shares) RETURN_IF_ERROR(CheckRemembered(*share.shard, share.change));
  std::erase_if(shares, [](const Share& share) {
    return share.shard->Judge(share.change.requests) == WriterSet::Verdict::kDuplicate;
  });
  guest->pending = shares.size();
  RoundsByKey complete;
  for (Share& share : shares) {
    const Key key{share.change.step.value_or(0), seat.count, seat.mean, share.shard};
    if (const auto round = waiting_.find(key);
        round != waiting_.end() && round->second.contains(seat.index)) {
      const Place& earlier = round->second.at(seat.index);
      const std::shared_ptr<Guest> displaced = earlier.guest;
      // Which of two attempts at one request came last says nothing about which is still awaited.
      Dismiss(displaced,
              earlier.change.requests.front().writer == share.change.requests.front().writer
                  ? absl::UnavailableError("a retry has taken this call's place in its round")
                  : absl::FailedPreconditionError(
                        absl::StrFormat("another caller has sent step %d as replica %d of %d; give "
                                        "each worker a number of its own",
                                        key.step, seat.index, seat.count)));
    }
    Round& round = waiting_[key];
    round[seat.index] = {guest, std::move(share.change)};
    if (std::ssize(round) == seat.count) {
      applying_.insert(key.shard.get());
      complete.insert(waiting_.extract(key));
    }
  }
  return complete;
}

void Rounds::Apply(RoundsByKey complete) {
  absl::Status outcome;
  for (auto& [key, round] : complete) {
    // Every shard has the rate of every table, so replicas that disagree stop at the first.
    const auto apply = [&, &key = key, &round = round] {
      std::vector<const Change*> changes;
      changes.reserve(round.size());
      for (const auto& [index, place] : round) changes.push_back(&place.change);
      ASSIGN_OR_RETURN(Change sum, Sum(changes, key.mean ? key.count : 1));
      return PartlyApplied(*key.shard, key.shard->Apply(std::move(sum)).status());
    };
    if (outcome.ok()) outcome = apply();
    const absl::MutexLock lock(&mu_);
    applying_.erase(applying_.find(key.shard.get()));
    for (const auto& [index, place] : round) {
      --place.guest->pending;
      if (!outcome.ok()) Dismiss(place.guest, outcome);
    }
  }
}

void Rounds::Dismiss(const std::shared_ptr<Guest>& guest, const absl::Status& outcome) {
  guest->outcome.Update(outcome);
  for (auto& [key, round] : waiting_) {
    std::erase_if(round, [&](const auto& item) { return item.second.guest == guest; });
  }
  std::erase_if(waiting_, [](const auto& item) { return item.second.empty(); });
}

void Rounds::GiveUp(const Seat& seat, const std::shared_ptr<Guest>& guest) {
  std::set<std::shared_ptr<Guest>> guests;
  absl::Status outcome;
  for (const auto& [key, round] : waiting_) {
    if (!round.contains(guest->index) || round.at(guest->index).guest != guest) continue;
    if (outcome.ok()) outcome = NameMissing(key, seat.patience);
    for (const auto& [index, place] : round) guests.insert(place.guest);
  }
  for (const std::shared_ptr<Guest>& waiting : guests) Dismiss(waiting, outcome);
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
