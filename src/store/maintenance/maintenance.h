// The background work that keeps shards healthy.

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "src/shard/shard.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// Runs from construction to destruction. Each kind of work has a thread, so that a long snapshot or
// compaction never delays a sync.
class Maintenance {
 public:
  struct Hooks {
    std::function<std::vector<std::shared_ptr<Shard>>()> shards;
    std::function<void()> sync_journal;
    std::function<void()> trim_journals;
    std::function<bool()> disk_low;
    std::function<absl::Status()> rebuild_working_copies;
    std::function<absl::Status()> resolve_updates;
    std::function<void()> drop_idle_drafts;
  };

  Maintenance(CacheBudget& cache, Hooks hooks);
  ~Maintenance();

 private:
  // Each does one round of its work, and returns how long to wait before the next.
  absl::Duration SyncJournal();
  absl::Duration TrimJournals();
  absl::Duration WriteShards();
  absl::Duration ReclaimSpace();
  absl::Duration WarmCache();
  absl::Duration RebuildWorkingCopies();
  absl::Duration ResolveUpdates();
  absl::Duration DropIdleDrafts();

  CacheBudget& cache_;
  const Hooks hooks_;
  absl::Status rebuilding_failure_;  // The last that was logged. Only its thread uses it.
  Notification stopping_;
  std::vector<Thread> threads_;
};

}  // namespace embank
