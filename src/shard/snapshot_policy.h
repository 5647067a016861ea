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
    bool faulty = false;  // A sync or a write has failed, and a snapshot would recover from that.
    bool disk_low = false;
  };

  // A journal smaller than this is left alone until the snapshot is `longest_age` old.
  uint64_t journal_floor_bytes = 64 * kMiB;
  // Changes are refused with Unavailable while the journal is larger than this. That bounds the
  // time that a recovery takes.
  uint64_t journal_cap_bytes = 2 * kGiB;
  absl::Duration longest_age = absl::Minutes(10);

  // Returns 1 or more if a snapshot is due. The shard with the highest urgency goes first.
  double Urgency(const Situation& situation) const;
};

}  // namespace embank
