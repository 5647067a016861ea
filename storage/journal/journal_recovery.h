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

// The drives of some segments in a cluster, and how many of them a recovery can do without.
struct DriveGroup {
  std::vector<uint64_t> ids;
  int parity = 0;
};

// The place after a record that has been read. The position is zero if none has been.
struct JournalBookmark {
  uint64_t position = 0;
  SegmentName segment;
  uint64_t offset = 0;
};

struct ReplayOptions {
  // The record after which to begin. A segment must start there, which is the *anchor*.
  uint64_t after = 0;
  // The anchor's number. Segments with lower numbers are not read.
  uint64_t first_segment = 0;
  // The record at which to stop. With it the writer may still be at work, and is not fenced.
  std::optional<uint64_t> last;
  // Drops an unsynced tail even if nothing explains its loss, unless an unreachable drive may have
  // it.
  bool accept_lost_tail = false;
  // In a cluster: the drives of each segment that may exist. The recovery fences and reads all but
  // `parity` of each group, which is at least one.
  std::vector<DriveGroup> drives;
  // Each record was acknowledged only once all its pieces were synced. So a loss of power cannot
  // have touched one that matters, and `last` is synced.
  bool was_synced_always = false;
  // What to fence with. It is higher than that of any segment.
  uint64_t epoch = kRecoveryEpoch;
  size_t alignment = kBlockBytes;  // Of the frames.
  // If given, the records up to it are not read again, and it is moved past each that is read. The
  // journal then counts as reaching that far, whatever the drives have by now.
  JournalBookmark* bookmark = nullptr;
};

using Replayer = absl::FunctionRef<void(uint64_t position, absl::string_view record)>;

// Passes each record to `replay`, in order, and changes no segment. With more than one drive,
// records may be kept that have just k pieces, and a recovery from other drives may end at another
// record: commit a snapshot before relying on the tail.
//
// DataLoss: the anchor is gone, or a record that may have been acknowledged. Unavailable: too many
// drives are away, or one that has not answered may have what is missing. Aborted: a later epoch
// has begun.
absl::Status RecoverJournal(DriveSet& drives, const std::string& folder,
                            const ReplayOptions& options, Replayer replay);

// Passes on the records that can be read at this moment, while the writer may still be at work. It
// fences and syncs nothing, and stops without an error at the first record that it cannot read. A
// position is only ever given to one record, but the last ones may not be acknowledged yet.
void PeekAtJournal(DriveSet& drives, const std::string& folder, ReplayOptions options,
                   Replayer replay);

}  // namespace embank
