#include "src/shard/snapshot_policy.h"

#include <algorithm>
#include <limits>

namespace embank {
namespace {

// A snapshot is due when the journal is this many times as large as what the snapshot would write.
// Snapshots therefore add a quarter to the bytes that the journal writes.
constexpr uint64_t kJournalPerWrittenByte = 4;
constexpr absl::Duration kLongestAgeOnLowDisk = absl::Seconds(1);

}  // namespace

double SnapshotPolicy::Urgency(const Situation& situation) const {
  if (situation.faulty) return std::numeric_limits<double>::infinity();
  if (!situation.changed) return 0;
  const uint64_t due_bytes =
      std::max(journal_floor_bytes, kJournalPerWrittenByte * situation.unwritten_bytes);
  const absl::Duration due_age = situation.disk_low ? kLongestAgeOnLowDisk : longest_age;
  return std::max(
      {static_cast<double>(situation.journal_bytes) / static_cast<double>(due_bytes),
       2 * static_cast<double>(situation.pinned_bytes) / static_cast<double>(journal_cap_bytes),
       absl::FDivDuration(situation.replay_time, longest_replay),
       absl::FDivDuration(situation.age, due_age)});
}

}  // namespace embank
