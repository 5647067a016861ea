// Where the replicas of a synchronous job wait for each other.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "src/store/change_gate.h"
#include "src/store/owner.h"
#include "src/store/rank_claims.h"
#include "src/store/step_order.h"
#include "storage/base/mutex.h"

namespace embank {

// Each shard has its own rounds, so it does not matter how a replica's shards are spread over its
// calls. A complete round becomes one ordinary change that lists the requests of all replicas. If a
// replica misses its response and retries, it finds its request already prepared, and need not wait
// for the others again. Thread-safe.
class Rounds {
 public:
  struct Share {
    std::shared_ptr<Shard> shard;
    Change change;
  };

  // Complete rounds pass through `gate` and `steps`.
  Rounds(ChangeGate& gate, StepOrder& steps) : gate_(gate), steps_(steps) {}

  // Adds a replica's changes to their rounds, and returns the shards' votes once all are prepared
  // or one is refused. A round forms only from equal attempts, and the lower ones are refused.
  // Errors are those of Owner::JoinRound.
  absl::StatusOr<Votes> Join(const ReplicaInfo& replica_info, std::vector<Share> shares)
      ABSL_LOCKS_EXCLUDED(mu_);

 private:
  // One call of Join.
  struct Waiter {
    int index = 0;
    size_t pending = 0;  // Its shares that have no vote yet.
    Votes votes;
    absl::Status outcome;
  };
  struct Key {
    int64_t step = 0;
    int count = 0;
    bool mean = false;
    std::string job;
    std::string shard_name;  // So that the order does not depend on addresses.
    std::shared_ptr<Shard> shard;

    auto operator<=>(const Key&) const = default;
  };
  struct Place {
    std::shared_ptr<Waiter> waiter;
    Change change;
  };
  using Round = std::map<int, Place>;  // By replica.
  using RoundsByKey = std::map<Key, Round>;

  // Adds the shares that are not repeats to their rounds, and returns the rounds that are now
  // complete.
  absl::StatusOr<RoundsByKey> Deposit(const ReplicaInfo& replica_info,
                                      const std::shared_ptr<Waiter>& waiter,
                                      std::vector<Share>& shares)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Removes an earlier call of this replica from the round, and the calls of earlier attempts.
  // Returns false if the change is itself of an earlier attempt than another replica's.
  bool MakeWay(const Key& key, int index, const Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  void Prepare(RoundsByKey complete) ABSL_LOCKS_EXCLUDED(mu_);
  // Ends a call with `outcome`, or if that is OK with a refusal, and removes its shares from their
  // rounds.
  void Dismiss(const std::shared_ptr<Waiter>& waiter, const absl::Status& outcome)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Fails the rounds in which this call is still waiting, for all their replicas.
  void GiveUp(const ReplicaInfo& replica_info, const std::shared_ptr<Waiter>& waiter)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status NameMissing(const Key& key, absl::Duration patience) const
      ABSL_SHARED_LOCKS_REQUIRED(mu_);

  ChangeGate& gate_;
  StepOrder& steps_;
  Mutex mu_;
  RankClaims claims_ ABSL_GUARDED_BY(mu_);
  RoundsByKey waiting_ ABSL_GUARDED_BY(mu_);
  std::multiset<const Shard*> preparing_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
