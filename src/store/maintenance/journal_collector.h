// Removes the journals of earlier starts and sessions once no shard needs them.

#pragma once

#include <atomic>

#include "absl/time/time.h"
#include "src/store/cluster.h"
#include "storage/pool/storage.h"

namespace embank {

// In a cluster any server removes any such journal.
class JournalCollector {
 public:
  JournalCollector(Storage& storage, Cluster& cluster, const JournalKeeper& keeper)
      : storage_(storage), cluster_(cluster), keeper_(keeper) {}

  // Says that a journal may be removable soon, as after a shard has been opened. Thread-safe.
  void Hasten() { is_due_ = true; }

  // Collects if that may find something, and at long intervals. Calls must not overlap.
  void CollectIfDue();

 private:
  // Returns whether a journal is left that will soon be removable.
  absl::StatusOr<bool> Collect();

  Storage& storage_;
  Cluster& cluster_;
  const JournalKeeper& keeper_;
  std::atomic<bool> is_due_ = true;
  absl::Time collected_at_;
  DriveChanges changes_;  // As of then.
};

}  // namespace embank
