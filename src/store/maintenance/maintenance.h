// The background work that keeps shards healthy.

#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "src/shard/shard.h"

namespace embank {

// Runs from construction to destruction. Syncing, writing and reclaiming each have a thread, so
// that a long snapshot or compaction never delays a sync.
class Maintenance {
 public:
  struct Hooks {
    std::function<std::vector<std::shared_ptr<Shard>>()> shards;
    std::function<bool()> disk_low;
  };

  Maintenance(CacheBudget& cache, Hooks hooks);
  ~Maintenance();

 private:
  // Each does one round of its work, and returns how long to rest.
  absl::Duration SyncJournals();
  absl::Duration WriteShards();
  absl::Duration ReclaimSpace();

  CacheBudget& cache_;
  const Hooks hooks_;
  absl::Notification stopping_;
  std::vector<std::jthread> threads_;
};

}  // namespace embank
