// Reads a journal back after a crash, and decides where it ends.
//
// A record is acknowledged only once all its k + m pieces are written, so after m losses it still
// has k, and every record with k intact pieces is kept. The first one with fewer ends the journal.
// It is dropped, with all after it, only if something other than a loss explains it:
//
//   - Neither a frame nor the file of synced_position.h says that it was synced, and
//   - one of these holds:
//       - the machines of its pieces have restarted since, so unsynced pieces may be gone or torn,
//         unless they are m or fewer and k others are on drives that cannot be reached;
//       - some have, and the drives that are away or unreachable could not complete it;
//       - a drive's file ends before it, and no later frame shows that it was ever complete.
//
// A missing file or a damaged piece explains nothing. Without parity there is no second piece to
// ask, and any damage that is not known to be synced counts as a torn tail.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/journal/journal_segment.h"

namespace embank {

struct ReplayOptions {
  // The last record that a snapshot covers. Without one the journal is read from its start.
  std::optional<uint64_t> snapshot_position;
  // Drops an unsynced tail even if nothing explains its loss, unless an unreachable drive may have
  // it.
  bool accept_lost_tail = false;
  // In a cluster: for each segment that may exist, the ids of its drives. The recovery fences and
  // reads all but m of each group, which is at least one.
  std::vector<std::vector<uint64_t>> drives;
  // Each record after the snapshot was acknowledged only once all its pieces were synced. So a loss
  // of power cannot have touched one that matters.
  bool was_synced_always = false;
};

using Replayer = absl::FunctionRef<absl::Status(absl::string_view record)>;

struct RecoveredJournal {
  struct Segment {
    SegmentName name;
    uint64_t bytes = 0;
    bool is_anchor = false;  // It starts right after the snapshot.
  };

  uint64_t position = 0;  // Of the last record.
  std::vector<Segment> segments;
};

// Passes each record after the snapshot to `replay`, and on a single drive removes the segments
// that have none. DataLoss: the anchor is gone, or a record that may have been acknowledged. No
// file has changed. Unavailable: too many drives are away, or one that has not answered may have
// what is missing. Aborted: a later `epoch` has begun.
absl::StatusOr<RecoveredJournal> RecoverJournal(DriveSet& drives, const std::string& folder,
                                                uint64_t epoch, const ReplayOptions& options,
                                                Replayer replay);

}  // namespace embank
