// Where the replicas of a synchronous job wait for each other.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "src/store/owner.h"

namespace embank {

// Each shard has its own rounds, so it does not matter how a replica's shards are spread over its
// calls. A round becomes one ordinary change that names the requests of all replicas: a replica
// that missed its answer finds its request applied, and need not wait for the others again. Nothing
// here outlasts the calls that wait. Thread-safe.
class Rounds {
 public:
  struct Share {
    std::shared_ptr<Shard> shard;
    Change change;
  };

  // Returns when all shares are applied, which they may have been before. Errors are those of
  // Owner::ApplyInRound.
  absl::Status Join(const Seat& seat, std::vector<Share> shares) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  // One call.
  struct Guest {
    int index = 0;
    size_t pending = 0;  // Its shares that are not applied yet.
    absl::Status outcome;
  };
  struct Key {
    int64_t step = 0;
    int count = 0;
    bool mean = false;
    std::shared_ptr<Shard> shard;

    auto operator<=>(const Key&) const = default;
  };
  struct Place {
    std::shared_ptr<Guest> guest;
    Change change;
  };
  using Round = std::map<int, Place>;  // By replica.
  using RoundsByKey = std::map<Key, Round>;

  // Takes the shares that are new, and returns the rounds that they complete.
  absl::StatusOr<RoundsByKey> Deposit(const Seat& seat, const std::shared_ptr<Guest>& guest,
                                      std::vector<Share>& shares)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Apply(RoundsByKey complete) ABSL_LOCKS_EXCLUDED(mu_);
  // Ends a call, and takes its shares back.
  void Dismiss(const std::shared_ptr<Guest>& guest, const absl::Status& outcome)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Ends the rounds in which this call still waits, for all their replicas.
  void GiveUp(const Seat& seat, const std::shared_ptr<Guest>& guest)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status NameMissing(const Key& key, absl::Duration patience) const
      ABSL_SHARED_LOCKS_REQUIRED(mu_);

  absl::Mutex mu_;
  RoundsByKey waiting_ ABSL_GUARDED_BY(mu_);
  std::multiset<const Shard*> applying_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
