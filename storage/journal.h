// An ordered log of records on a Drive. Positions count from 1 and have no gaps.

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "storage/drive.h"
#include "storage/journal_segment.h"

namespace embank {

// Thread-safe. Appends do not wait for a sync in progress.
class Journal {
 public:
  struct State {
    uint64_t position = 0;         // Of the newest record.
    uint64_t synced_position = 0;  // Every record up to here survives a loss of power.
    uint64_t bytes = 0;            // In the segments that have not been trimmed.
    absl::Duration unsynced_age;   // How long the oldest unsynced record has waited, at most.
    absl::Status problem;          // From the last append, or from a sync that broke the journal.
    bool broken = false;           // A sync failed. Only a Trim of every record mends that.
  };

  using Replayer = absl::FunctionRef<absl::Status(absl::string_view record)>;

  // Passes each record after `snapshot_position` to `replay`, and returns a journal that goes on
  // from the last of them. The position came from Cut and was given to Anchor; without one the
  // journal is read from its start. `epoch` is higher than at any earlier opening. An unsynced
  // tail that is torn or has a gap is dropped from there on.
  // DataLoss: the anchor or a record that was known to be synced is gone. No file has changed.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(Drive& drive, std::string folder,
                                                       uint64_t epoch,
                                                       std::optional<uint64_t> snapshot_position,
                                                       Replayer replay);

  // Adds one record, the concatenation of `parts`, which is not empty. On success it survives a
  // crash of the process. On failure it takes no position, and the next record replaces it; a
  // restart before that may still find it.
  absl::Status Append(std::span<const absl::string_view> parts) ABSL_LOCKS_EXCLUDED(mu_);

  // Makes every record so far survive a loss of power. Concurrent callers share one sync.
  absl::Status Sync() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Notes in the journal how far it is synced, unless its last frame says so already. With that
  // note, damage to the newest records is reported and not mistaken for a torn tail.
  void Mark() ABSL_LOCKS_EXCLUDED(mu_);

  // Starts a new segment, and returns the position of the newest record.
  absl::StatusOr<uint64_t> Cut() ABSL_LOCKS_EXCLUDED(mu_);

  // Makes the segment that the last Cut started survive a loss of power. A snapshot is committed
  // only after this, so that a recovery can tell a journal that is lost from one that is empty.
  absl::Status Anchor() ABSL_LOCKS_EXCLUDED(mu_);

  // Removes the records up to `position`, which came from Cut and which a committed snapshot
  // now covers. After a failure the next Trim removes what is left.
  absl::Status Trim(uint64_t position) ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  State state() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Segment {
    SegmentName name;
    uint64_t bytes = 0;
    bool is_anchor = false;
    std::shared_ptr<FileWriter> file;  // Null once the segment has ended and is synced.
  };

  Journal(Drive& drive, std::string folder, uint64_t epoch)
      : drive_(drive), folder_(std::move(folder)), epoch_(epoch) {}

  absl::Status Recover(std::optional<uint64_t> snapshot, Replayer replay) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status StartSegment() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status WriteFrame(Frame frame, std::span<const absl::string_view> payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  std::string PathOf(const SegmentName& name) const;

  Drive& drive_;
  const std::string folder_;
  const uint64_t epoch_;

  absl::Mutex sync_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held throughout a sync.
  mutable absl::Mutex mu_;
  std::deque<Segment> segments_ ABSL_GUARDED_BY(mu_);
  bool last_segment_open_ ABSL_GUARDED_BY(mu_) = false;
  SegmentName anchor_ ABSL_GUARDED_BY(mu_);
  uint64_t segments_started_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t position_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t synced_position_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t marked_position_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Time unsynced_since_ ABSL_GUARDED_BY(mu_);
  absl::Status append_problem_ ABSL_GUARDED_BY(mu_);
  absl::Status sync_problem_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
