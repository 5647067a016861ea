// Opens, hands over and lets go of shards, so that this server has its share of them.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "src/cluster/session.h"
#include "src/store/store.h"

namespace embank {

// Each server compares the catalog with PlaceShards, and does its own part; a compare-and-swap
// settles it when two disagree. A free shard is opened by the server that is to have it. One that
// has to move is snapshotted by its owner, fetched by its successor, and closed only when little of
// its journal is left to replay. Servers tell each other of all this through the catalog alone, so
// one that cannot reach its peers can still give its shards up. Thread-safe.
class Keeper {
 public:
  using ViewSource = std::function<std::shared_ptr<const ClusterView>()>;

  // The references outlive this.
  Keeper(Store& store, const Session& session, const NodeOptions& options, ViewSource view);
  // Waits for the work on shards that has begun.
  ~Keeper();

  // Says that there is a new view.
  void Wake() ABSL_LOCKS_EXCLUDED(mu_);

  // Takes all shards out of service at once, for a session that has ended.
  void Abandon() ABSL_LOCKS_EXCLUDED(mu_);

  // How often a shard has been opened here.
  uint64_t arrivals() const { return arrivals_; }

 private:
  // One shard, and what is to become of it.
  struct Situation {
    std::shared_ptr<const ClusterView> view;
    std::shared_ptr<Namespace> space;
    uint32_t index = 0;
    ClusterView::ShardEntry entry;
    Tenant self;
    Tenant target;
  };
  struct Slot {
    bool busy = false;
    bool has_files = true;  // Its working copy may exist.
    absl::Time retry_at;
    std::string last_failure;
    std::string target;
    std::shared_ptr<Shard> abandoned;  // It is yet to be closed.
  };
  using Task = absl::Status (Keeper::*)(const Situation&);

  void Run() ABSL_LOCKS_EXCLUDED(mu_);
  void Review(const std::shared_ptr<const ClusterView>& view,
              const std::shared_ptr<Namespace>& space) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Null if there is nothing to do.
  Task Choose(const Situation& now, Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Start(Task task, Situation now, Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Has the shards let go of dropped tables, deleted checkpoints and former generations.
  void Tidy() ABSL_LOCKS_EXCLUDED(mu_);

  // The tasks. One runs at a time for a shard.
  absl::Status Open(const Situation& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Rediscover(const Situation& now);
  absl::Status Fetch(const Situation& now);
  absl::Status HandOver(const Situation& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status PassOn(const Situation& now);
  absl::Status CloseAbandoned(const Situation& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status RemoveWorkingCopy(const Situation& now);

  // Waits until the target has fetched the snapshot at `position`. Cancelled: the plan has changed.
  absl::Status AwaitFetch(const Situation& now, uint64_t position) ABSL_LOCKS_EXCLUDED(mu_);
  ShardAddress AddressOf(const Situation& now) const;

  Store& store_;
  const Session& session_;
  const NodeOptions& options_;
  const ViewSource view_;
  const absl::Time started_ = absl::Now();
  std::atomic<uint64_t> arrivals_ = 0;

  absl::Mutex mu_;
  std::map<std::string, Slot> slots_ ABSL_GUARDED_BY(mu_);  // By the shard's key.
  int running_ ABSL_GUARDED_BY(mu_) = 0;
  int handovers_ ABSL_GUARDED_BY(mu_) = 0;
  int fetches_ ABSL_GUARDED_BY(mu_) = 0;
  bool woken_ ABSL_GUARDED_BY(mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::jthread planner_;
  std::jthread tidier_;
};

}  // namespace embank
