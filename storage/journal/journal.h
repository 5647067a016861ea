// An ordered log of records, each striped over a set of drives. Positions count from 1 and have no
// gaps.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "storage/base/mutex.h"
#include "storage/journal/journal_recovery.h"
#include "storage/journal/journal_segment.h"

namespace embank {

// A segment is on the drives that were chosen when it was started, with m pieces of parity. When
// those change, the next record starts a new one. Older records are never healed: a snapshot covers
// them instead. Thread-safe. Appends do not wait for a sync in progress.
class Journal {
 public:
  struct State {
    uint64_t position = 0;         // Of the newest record.
    uint64_t synced_position = 0;  // Every record up to here survives a loss of power.
    // The newest record of which some piece could not be synced. Zero if there is none.
    uint64_t underprotected_position = 0;
    uint64_t bytes = 0;           // In the segments that have not been trimmed.
    uint64_t written_bytes = 0;   // Of the records appended since the opening.
    absl::Duration unsynced_age;  // How long the oldest unsynced record has waited, at most.
    absl::Status problem;         // From the last append, or from a sync that broke the journal.
    bool broken = false;          // A sync failed. Only a Trim of every record repairs that.
  };

  // Called with the drives of each segment before it gets a record. If that fails, it gets none.
  using Registrar = std::function<absl::Status(const DriveRefs&)>;

  // Replays as RecoverJournal does, and returns a journal that goes on from the last record. The
  // snapshot's position came from Cut and was given to Anchor. `epoch` is higher than at any
  // earlier opening. With more than one drive, records may have been kept that have just k pieces,
  // and a recovery from other drives may end at another record: commit a snapshot before relying on
  // the tail.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(DriveSet& drives, std::string folder,
                                                       uint64_t epoch, const ReplayOptions& options,
                                                       Replayer replay,
                                                       Registrar registrar = nullptr);

  // Adds one record, the concatenation of `parts`, which is not empty. On success every piece is
  // written, and survives a crash of the process. On failure it takes no position, and the next
  // record replaces it; a restart before that may still find it.
  absl::Status Append(std::span<const absl::string_view> parts) ABSL_LOCKS_EXCLUDED(mu_);

  // Makes every record so far survive a loss of power. Concurrent callers share one sync. A drive
  // that fails it counts among the m losses; see State::underprotected_position.
  absl::Status Sync() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Notes in the journal how far it is synced, unless its last frame says so already. With that
  // note, damage to the newest records is reported and not mistaken for a torn tail.
  void Mark() ABSL_LOCKS_EXCLUDED(mu_);

  // Notes the same beside the segments, so that a recovery notices if they are cut short. It does
  // nothing if its last note is less than a second old.
  void SaveSyncedPosition() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Starts a new segment, and returns the position of the newest record.
  absl::StatusOr<uint64_t> Cut() ABSL_LOCKS_EXCLUDED(mu_);

  // Makes the *anchor*, which is the segment that the last Cut started, survive a loss of power. A
  // snapshot is committed only after this, so that a recovery can tell a journal that is lost from
  // one that is empty.
  absl::Status Anchor() ABSL_LOCKS_EXCLUDED(mu_);

  // Removes the records up to `position`, which came from Cut and which a committed snapshot
  // now covers. After a failure the next Trim removes what is left.
  absl::Status Trim(uint64_t position) ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Closes the files, so that they can be removed. Whatever would write or sync them fails with
  // `reason` from now on.
  void Close(absl::Status reason) ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  State state() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Segment {
    SegmentName name;
    uint64_t bytes = 0;
    bool is_anchor = false;
    uint64_t last_position = 0;  // Of the last record that was appended to it, if any.
    DriveRefs refs;
    std::shared_ptr<const SegmentWriter> file;  // Null once the segment has ended and is synced.
  };

  Journal(DriveSet& drives, std::string folder, uint64_t epoch, Registrar registrar)
      : drives_(drives),
        folder_(std::move(folder)),
        epoch_(epoch),
        registrar_(std::move(registrar)) {}

  // Ends the process unless the marked, synced, cut and newest positions are in order.
  void CheckPositions() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  bool IsOpenOn(const DriveRefs& refs) const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  absl::Status StartSegment(const DriveRefs& refs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status WriteFrame(uint64_t position, std::span<const absl::string_view> payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  DriveSet& drives_;
  const std::string folder_;
  const uint64_t epoch_;
  const Registrar registrar_;

  Mutex sync_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held throughout a sync.
  // Of the last SaveSyncedPosition that had something to note.
  uint64_t saved_position_ ABSL_GUARDED_BY(sync_mu_) = 0;
  absl::Time saved_at_ ABSL_GUARDED_BY(sync_mu_) = absl::InfinitePast();
  mutable Mutex mu_;
  std::deque<Segment> segments_ ABSL_GUARDED_BY(mu_);
  bool last_segment_open_ ABSL_GUARDED_BY(mu_) = false;
  Segment anchor_ ABSL_GUARDED_BY(mu_);
  uint64_t segments_started_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t written_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t position_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t synced_position_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t underprotected_position_ ABSL_GUARDED_BY(mu_) = 0;
  // Until a snapshot covers the underprotected records, frames vouch only for those before them.
  std::optional<uint64_t> last_protected_position_ ABSL_GUARDED_BY(mu_);
  // The synced position that the newest frame records.
  uint64_t marked_position_ ABSL_GUARDED_BY(mu_) = 0;
  // Of the last Cut. Before any, it is where the newest of the recovered segments begins.
  uint64_t cut_position_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Time unsynced_since_ ABSL_GUARDED_BY(mu_);
  absl::Status append_problem_ ABSL_GUARDED_BY(mu_);
  absl::Status sync_problem_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
