// The part of Namespace that finishes the transactions which their callers have left pending.

#include <algorithm>
#include <set>

#include "src/store/namespace.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A caller that lives has mostly committed by then.
constexpr absl::Duration kAskAfter = absl::Milliseconds(500);
// A refusal makes a caller that is only slow send its whole update again.
constexpr absl::Duration kRefuseAfter = absl::Seconds(10);

// A transaction, and the shards of this server in which it is pending.
struct PendingHere : PendingUpdates::Summary {
  std::vector<std::shared_ptr<Shard>> holders;
};

bool AnyUpdate(const TransactionId& /*id*/) { return true; }

std::vector<PendingHere> ListPending(const LocalShards& local, PendingUpdates::Filter is_chosen) {
  std::vector<PendingHere> all;
  for (const auto& shard : local.all()) {
    for (const PendingUpdates::Summary& summary : shard->pending().List(is_chosen)) {
      auto found = std::ranges::find(all, summary.id, &PendingHere::id);
      if (found == all.end()) found = all.insert(found, PendingHere{summary});
      found->last_news = std::max(found->last_news, summary.last_news);
      found->is_recovered |= summary.is_recovered;
      found->holders.push_back(shard);
    }
  }
  return all;
}

// Decides transactions, one after another.
class Resolver {
 public:
  explicit Resolver(const Namespace& space) : space_(space) {}

  absl::Status Resolve(const PendingHere& update, bool refuse_if_missing) {
    ASSIGN_OR_RETURN(Votes votes, Ask(update, /*refuse_if_missing=*/false));
    // A shard can have applied the update and then forgotten its writer only if the outcome has
    // been out of reach for long, and so only if this shard was closed meanwhile.
    const auto is_lacking = [&] {
      return votes.missing || (votes.forgotten && !update.is_recovered);
    };
    if (refuse_if_missing && !votes.applied && !votes.refused && is_lacking()) {
      ASSIGN_OR_RETURN(votes, Ask(update, /*refuse_if_missing=*/true));
    }
    absl::Status outcome;
    for (const auto& shard : update.holders) {
      if (votes.applied || (!votes.refused && !is_lacking())) {
        outcome.Update(CommitIn(*shard, update.id));
      } else if (votes.refused) {
        outcome.Update(shard->AbortUpdate(update.id));
      } else {
        shard->NoteUnacknowledged(update.id);
      }
    }
    return outcome;
  }

 private:
  absl::Status CommitIn(Shard& shard, const TransactionId& id) {
    ASSIGN_OR_RETURN(const Votes own, space_.local().CommitIn(shard, id.requests.front()));
    return own.missing ? shard.AbortUpdate(id) : absl::OkStatus();
  }

  // Fails only if the shards that answer leave the outcome open.
  absl::StatusOr<Votes> Ask(const PendingHere& update, bool refuse_if_missing) {
    const auto query = [&](Owner& owner, Owner::Shards own) {
      return owner.Query(own, update.id, refuse_if_missing);
    };
    if (failure_.ok()) {
      absl::StatusOr<Votes> all = space_.Poll(update.shards, query);
      if (all.ok()) return all;
      failure_ = all.status();
    }
    Votes some;
    bool has_all = true;
    for (const uint32_t shard : update.shards) {
      const absl::StatusOr<Votes> own =
          silent_.contains(shard) ? failure_ : space_.Poll({&shard, 1}, query);
      if (!own.ok()) silent_.insert(shard);
      has_all = has_all && own.ok();
      some.Add(own.value_or(Votes()));
      if (some.applied || some.refused) return some;
    }
    if (has_all || some.missing) return some;
    return failure_;
  }

  const Namespace& space_;
  // After a failure the shards are asked singly. Each that is away takes a second, but only once.
  absl::Status failure_;
  std::set<uint32_t> silent_;
};

}  // namespace

absl::StatusOr<Votes> Namespace::Poll(Owner::Shards shards, Question ask, bool* forwarded) const {
  Mutex mu;
  Votes all;
  ASSIGN_OR_RETURN(const bool elsewhere, VisitOwners(shards, [&](Owner& owner, Owner::Shards own) {
                     ASSIGN_OR_RETURN(const Votes votes, ask(owner, own));
                     const MutexLock lock(&mu);
                     all.Add(votes);
                     return absl::OkStatus();
                   }));
  if (forwarded != nullptr) *forwarded |= elsewhere;
  return all;
}

absl::Status Namespace::ResolveOverdueUpdates() const {
  Resolver resolver(*this);
  absl::Status outcome;
  for (const PendingHere& update : ListPending(local_, AnyUpdate)) {
    const absl::Duration age = Now() - update.last_news;
    if (update.is_recovered || age >= kAskAfter)
      outcome.Update(resolver.Resolve(update, age >= kRefuseAfter));
  }
  return outcome;
}

absl::Status Namespace::SettleAllUpdates() const { return SettleUpdates(AnyUpdate); }

absl::Status Namespace::SettleUpdates(PendingUpdates::Filter is_chosen) const {
  Resolver resolver(*this);
  for (const PendingHere& update : ListPending(local_, is_chosen))
    RETURN_IF_ERROR(resolver.Resolve(update, /*refuse_if_missing=*/true));
  return absl::OkStatus();
}

}  // namespace embank
