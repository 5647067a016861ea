// Writes an ordered log of records, each striped over a set of drives. Positions count from 1 and
// have no gaps. journal_recovery.h reads it back.

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "storage/base/mutex.h"
#include "storage/journal/journal_segment.h"
#include "storage/journal/spare_segments.h"

namespace embank {

// A segment is on the drives that were chosen when it was started, with m pieces of parity. When
// the drives or m change, the next record starts a new one. Older records are never healed: a
// snapshot covers them instead. A journal is never continued by another object. Thread-safe.
// Appends do not wait for a sync in progress.
class Journal {
 public:
  struct State {
    uint64_t position = 0;         // Of the newest record.
    uint64_t synced_position = 0;  // Every record up to here survives a loss of power.
    uint64_t bytes = 0;            // Of all frames that it has ever taken, without their parity.
    // No unsynced record is older. In the infinite future if there is none.
    absl::Time unsynced_since = absl::InfiniteFuture();
    // A sync has failed, so nothing may be acknowledged until snapshots cover its records.
    absl::Status sync_problem;
  };

  // Tells other servers where to look for the journal. If a call fails, its segment gets no record.
  class Registrar {
   public:
    virtual ~Registrar() = default;
    // Called with the drives of each segment. Those numbered below `oldest` are gone.
    virtual absl::Status Register(const DriveSet::Choice& drives, uint64_t segment,
                                  uint64_t oldest) = 0;
    // Called once its files exist. Aborted: a recovery has begun, and its fence may be gone by now.
    virtual absl::Status Confirm() = 0;
  };

  // The start of a segment, from where a recovery can begin.
  struct Place {
    uint64_t after() const { return segment.first_position - 1; }
    DriveSet::Choice drives() const { return {refs, segment.m}; }

    SegmentName segment;
    DriveRefs refs;
    uint64_t bytes = 0;  // State::bytes before it.
  };

  // Records that someone may still have to read.
  struct Stretch {
    uint64_t first_segment = 0;
    std::optional<uint64_t> last;  // A position.
  };

  // `folder` must be new. With `syncs_always` the caller acknowledges only what is synced, and
  // keeps the rest. Stripes are then synced as they are appended, in one call on each drive. A
  // single drive takes the next record during a sync instead, and forgets the records whose sync
  // fails.
  Journal(DriveSet& drives, std::string folder, bool syncs_always,
          std::shared_ptr<Registrar> registrar = nullptr)
      : drives_(drives),
        folder_(std::move(folder)),
        syncs_always_(syncs_always),
        registrar_(std::move(registrar)) {}

  // Adds one record, the concatenation of `parts`, which has from 1 to kMostRecordBytes bytes. On
  // success every piece is written, and survives a crash of the process. On failure it takes no
  // position, and the next record replaces it; a recovery before that may still find it. This does
  // nothing unless `position` is the next, which a failed sync may have changed.
  static constexpr uint64_t kMostRecordBytes = UINT32_MAX;
  absl::Status AppendAt(uint64_t position, std::span<const absl::string_view> parts)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Makes every record so far survive a loss of power. Concurrent callers share one sync. A drive
  // that fails it counts among the m losses.
  absl::Status Sync() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Notes in the journal how far it is synced, unless its last frame says so already. With that
  // note, damage to the newest records is reported and not mistaken for a torn tail.
  void Mark() ABSL_LOCKS_EXCLUDED(mu_);

  // Notes the same beside the segments, so that a recovery notices if they are cut short. It does
  // nothing if its last note is less than a second old.
  void SaveSyncedPosition() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Starts a new segment, unless the newest is empty. With `syncs_always` all before it is synced.
  absl::StatusOr<Place> Cut() ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Makes the segment at `place` survive a loss of power. A snapshot is committed only after this,
  // so that a recovery can tell a journal that is lost from one that is empty.
  absl::Status Anchor(const Place& place);

  // Says that whoever still appends has a snapshot of the records up to `position`. That ends a
  // sync_problem if it includes all the records of the failed sync.
  void NoteCovered(uint64_t position) ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Removes the segments numbered below `before` that no `needed` stretch begins with or has a
  // record in. After a failure the next Trim removes what is left. With `syncs_always` on a single
  // drive, full segments stay for a while as spares.
  absl::Status Trim(uint64_t before, std::span<const Stretch> needed)
      ABSL_LOCKS_EXCLUDED(sync_mu_, mu_);

  // Has Trim really remove the spares and the segments so far, so that none of their bytes stay.
  void StopRecyclingOlder() ABSL_LOCKS_EXCLUDED(mu_);

  // These two wait for an append in progress.
  bool has_spares() const ABSL_LOCKS_EXCLUDED(mu_);
  State state() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Segment {
    Place place;
    bool is_anchor = false;
    bool is_full = false;
    uint64_t last_position = 0;  // Of the last record that was appended to it, if any.
    std::shared_ptr<const SegmentWriter> file;  // Null once the segment has ended and is synced.
  };

  bool syncs_appends() const { return syncs_always_ && drives_.policy().stripes_data; }
  bool recycles() const { return syncs_always_ && drives_.policy().has_atomic_segments; }
  // Sync for the records so far. `mu_` is released meanwhile unless `blocks_appends`.
  absl::Status SyncSegments(bool blocks_appends) ABSL_EXCLUSIVE_LOCKS_REQUIRED(sync_mu_, mu_);
  absl::StatusOr<Place> CutHere() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  bool IsOpenOn(const DriveSet::Choice& drives) const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  absl::Status StartSegment(const DriveSet::Choice& drives, const std::string& spare = "")
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status ConfirmSegment() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status WriteFrame(uint64_t position, std::span<const absl::string_view> payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  DriveSet& drives_;
  const std::string folder_;
  const bool syncs_always_;
  const std::shared_ptr<Registrar> registrar_;

  Mutex sync_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held throughout a sync.
  // Of the last SaveSyncedPosition that had something to note.
  uint64_t saved_position_ ABSL_GUARDED_BY(sync_mu_) = 0;
  absl::Time saved_at_ ABSL_GUARDED_BY(sync_mu_) = absl::InfinitePast();
  mutable Mutex mu_;
  State state_ ABSL_GUARDED_BY(mu_);
  std::deque<Segment> segments_ ABSL_GUARDED_BY(mu_);
  SpareSegments spares_ ABSL_GUARDED_BY(mu_);
  bool last_segment_open_ ABSL_GUARDED_BY(mu_) = false;
  bool is_unconfirmed_ ABSL_GUARDED_BY(mu_) = false;  // The last segment lacks only that.
  uint64_t segments_started_ ABSL_GUARDED_BY(mu_) = 0;
  // The newest record of which some piece could not be synced. Zero if there is none.
  uint64_t underprotected_position_ ABSL_GUARDED_BY(mu_) = 0;
  // Until snapshots cover the underprotected records, frames vouch only for those before them.
  std::optional<uint64_t> last_protected_position_ ABSL_GUARDED_BY(mu_);
  // The synced position that the newest frame records.
  uint64_t marked_position_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace embank
