// When a shard takes a snapshot.

#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "storage/base/bytes.h"

namespace embank {

struct SnapshotPolicy {
  struct Situation {
    uint64_t journal_bytes = 0;  // Of the shard's own entries.
    uint64_t pinned_bytes =
        0;  // Of the server's journal, which the shard keeps from being trimmed.
    uint64_t unwritten_bytes = 0;  // What the snapshot would have to write.
    absl::Duration replay_time;    // An estimate, if the server were to die now.
    absl::Duration age;            // Since the last snapshot, or the opening.
    // The journal has new records, or the snapshot keeps files that a compaction has replaced.
    bool changed = false;
    bool faulty = false;  // A sync or a write has failed, and a snapshot would recover from that.
    bool disk_low = false;
  };

  // A shard with fewer bytes of entries is left alone until the snapshot is `longest_age` old.
  uint64_t journal_floor_bytes = 64 * kMiB;
  // For the whole server. Changes are refused with Unavailable while a shard pins more than this,
  // which bounds the disk space. A snapshot is due at half of it.
  uint64_t journal_cap_bytes = 8 * kGiB;
  absl::Duration longest_age = absl::Minutes(10);
  absl::Duration longest_replay = absl::Seconds(6);

  // Returns 1 or more if a snapshot is due. The shard with the highest urgency goes first.
  double Urgency(const Situation& situation) const;
};

}  // namespace embank
