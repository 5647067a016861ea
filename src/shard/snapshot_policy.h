// When a shard takes a snapshot.

#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "storage/base/bytes.h"

namespace embank {

struct SnapshotPolicy {
  struct Situation {
    uint64_t journal_bytes = 0;
    uint64_t unwritten_bytes = 0;  // What the snapshot would have to write.
    absl::Duration age;            // Since the last snapshot, or the opening.
    // The journal has new records, or the snapshot keeps files that a compaction has replaced.
    bool changed = false;
    bool faulty = false;  // A sync or a write failed, and a snapshot would make that good.
    bool disk_low = false;
  };

  // A journal smaller than this is left alone until the snapshot is `longest_age` old.
  uint64_t journal_floor_bytes = 64 * kMiB;
  // Changes wait while the journal is larger than this. It bounds the time of a recovery.
  uint64_t journal_cap_bytes = 2 * kGiB;
  absl::Duration longest_age = absl::Minutes(10);

  // 1 or more if a snapshot is due. Of several shards, the one with the highest goes first.
  double Urgency(const Situation& situation) const;
};

}  // namespace embank
