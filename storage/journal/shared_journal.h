// The journal that the shards of a server share. Each appends *entries* to a *stream* of its own.
// The entries that arrive during one write become the next record (group commit).

#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/base/thread.h"
#include "storage/journal/journal.h"

namespace embank {

// An entry that has a position is never given up: after a failure it is written again, on a new
// segment. So its change may be applied before it is written. Thread-safe.
class SharedJournal {
 public:
  // What a stream has taken, counted from what it was opened with.
  struct Count {
    uint64_t entries = 0;
    uint64_t bytes = 0;
  };

  struct StreamState {
    uint64_t position = 0;         // How many entries it has ever taken.
    uint64_t synced_position = 0;  // So many of them survive a loss of power.
    uint64_t bytes = 0;            // Of the entries that no snapshot covers.
    uint64_t written_bytes = 0;    // Of those appended since the opening.
    uint64_t pinned_bytes = 0;     // What all streams have written since its snapshot.
    bool is_behind = false;        // Whether any stream has a record since its snapshot.
    absl::Duration unsynced_age;   // How long its oldest unsynced entry has waited, at most.
    absl::Status problem;          // From the last write, or from a sync that broke the journal.
    bool broken = false;           // A sync has failed, and the stream needs a snapshot.
  };

  // A place between two entries of a stream.
  struct Cut {
    Journal::Place place;
    Count count;
  };

  // A stream keeps the journal from its last snapshot on, even when closed, until it is released.
  class Stream {
   public:
    uint32_t number() const { return number_; }

   private:
    friend class SharedJournal;

    // All but the first are guarded by the journal's lock.
    uint32_t number_ = 0;
    Cut covered_;
    Count count_;
    uint64_t opening_bytes_ = 0;
    uint64_t last_position_ = 0;  // Of the record that has its last entry, or is before its cut.
    // For each record that may be unsynced, its position and how many entries came before it.
    std::deque<std::pair<uint64_t, uint64_t>> unsynced_;
    absl::Status closed_;
    uint64_t closed_at_ = 0;                // The last record that was written by then.
    std::optional<uint64_t> needed_until_;  // See Shorten.
  };

  struct Entry {
    Stream* stream = nullptr;
    std::span<const absl::string_view> pieces;  // Its bytes are their concatenation.
    std::shared_ptr<const void> owner;          // Of the pieces, which are not copied.
  };

  // As for Journal.
  SharedJournal(DriveSet& drives, std::string folder, bool syncs_always,
                std::shared_ptr<Journal::Registrar> registrar = nullptr);
  // As safe as a crash.
  ~SharedJournal();

  bool syncs_always() const { return syncs_always_; }

  // Spares the first cut some work. If this fails, that cut tries again.
  void StartFirstSegment() ABSL_LOCKS_EXCLUDED(mu_);

  // The stream must be cut and covered before it takes entries.
  std::shared_ptr<Stream> OpenStream() ABSL_LOCKS_EXCLUDED(mu_);
  // Gives a new stream its entries from earlier journals, of which no snapshot covers these bytes.
  void Inherit(Stream& stream, Count count) ABSL_LOCKS_EXCLUDED(mu_);

  // Fails, after another try, while entries cannot be written. Call it before Append, without
  // locks.
  absl::Status CheckWritable() ABSL_LOCKS_EXCLUDED(mu_);

  // Puts the entries into one record, so that a recovery finds all or none. It does not write,
  // and does not wait.
  absl::Status Append(std::span<const Entry> entries) ABSL_LOCKS_EXCLUDED(mu_);

  // Has another thread write all that is appended so far.
  void StartWriting() ABSL_LOCKS_EXCLUDED(mu_);

  // Waits until the records up to `position` may be acknowledged, and writes them if no other
  // thread does. `position` is at most end().
  absl::Status Await(uint64_t position) ABSL_LOCKS_EXCLUDED(mu_);
  // The same for all entries of a stream.
  absl::Status Await(const Stream& stream) ABSL_LOCKS_EXCLUDED(mu_);

  // Puts all that is appended on the disks.
  absl::Status Sync() ABSL_LOCKS_EXCLUDED(mu_);
  // Journal's Mark and SaveSyncedPosition.
  void NoteSyncedPosition() ABSL_LOCKS_EXCLUDED(mu_);

  // A snapshot calls these in turn: CutStream, during which the stream takes no entry; Anchor
  // before it is committed; and NoteCovered afterwards. The first also writes the entries of closed
  // streams.
  absl::StatusOr<Cut> CutStream(Stream& stream) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Anchor(const Cut& cut) ABSL_LOCKS_EXCLUDED(mu_);
  void NoteCovered(Stream& stream, const Cut& cut) ABSL_LOCKS_EXCLUDED(mu_);

  // Tries to sync the stream's entries. Those that are not written by then are never acknowledged,
  // and Append fails with `reason` from now on.
  void Close(Stream& stream, const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);
  bool IsClosed(const Stream& stream) const ABSL_LOCKS_EXCLUDED(mu_);
  // The last written record that has an entry of the stream or precedes its newest cut.
  uint64_t EndOf(const Stream& stream) const ABSL_LOCKS_EXCLUDED(mu_);
  // For a closed stream: notes its end on the drives (see stream_ends.h), so that it keeps no later
  // segment. It does nothing while the stream has entries that are not written.
  absl::Status Shorten(Stream& stream) ABSL_LOCKS_EXCLUDED(mu_);
  // For a closed stream that nobody will read.
  absl::Status Release(const Stream& stream) ABSL_LOCKS_EXCLUDED(mu_);

  // Whether some stream, open or closed, keeps a record up to this position from being trimmed.
  bool KeepsRecordsUpTo(uint64_t position) const ABSL_LOCKS_EXCLUDED(mu_);
  // Removes the segments that no stream needs.
  absl::Status Trim() ABSL_LOCKS_EXCLUDED(mu_);
  // As for Journal. Spares that are no longer wanted go with the next Trim.
  void StopRecyclingOlder() { journal_.StopRecyclingOlder(); }
  bool has_spares() const { return journal_.has_spares(); }

  uint64_t end() const ABSL_LOCKS_EXCLUDED(mu_);           // The highest position given out.
  uint64_t queued_bytes() const ABSL_LOCKS_EXCLUDED(mu_);  // Of the unwritten entries.
  // The highest StreamState::pinned_bytes of the open streams.
  uint64_t pinned_bytes() const ABSL_LOCKS_EXCLUDED(mu_);
  StreamState StateOf(const Stream& stream) const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Record {
    std::vector<absl::string_view> pieces;
    std::deque<std::array<uint32_t, 2>> heads;  // For each entry, its stream and length.
    std::vector<std::shared_ptr<const void>> owners;
    uint64_t bytes = 0;
    absl::Time since = Now();
    bool is_sealed = false;  // A write of it has begun.
  };

  absl::Status Write(uint64_t position) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Each releases the lock meanwhile.
  absl::Status WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status SyncNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void WriteInBackground() ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<Journal::Place> CutJournal() ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status SyncWritten() ABSL_LOCKS_EXCLUDED(mu_);
  // Copies the state of `journal_`, whose own lock is held while it writes, and frees the records
  // that are written.
  void Refresh() ABSL_LOCKS_EXCLUDED(refresh_mu_, mu_);
  // The oldest snapshot of an open stream. Null if there is none.
  const Cut* OldestCut() const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  DriveSet& drives_;
  const std::string folder_;
  const bool syncs_always_;
  Journal journal_;

  Mutex refresh_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // So that no copy replaces a later one.
  mutable Mutex mu_;                            // Never held across a disk access.
  Journal::State state_ ABSL_GUARDED_BY(mu_);
  std::vector<std::shared_ptr<Stream>> streams_ ABSL_GUARDED_BY(mu_);
  uint32_t streams_opened_ ABSL_GUARDED_BY(mu_) = 0;
  Journal::Place newest_cut_ ABSL_GUARDED_BY(mu_) = {{.first_position = 1}};
  // Journal::Place::bytes of OldestCut, if it is known.
  mutable std::optional<uint64_t> oldest_cut_bytes_ ABSL_GUARDED_BY(mu_);
  std::deque<Record> queue_ ABSL_GUARDED_BY(mu_);  // Its first has the position `written_` + 1.
  uint64_t written_ ABSL_GUARDED_BY(mu_) = 0;      // With `syncs_always`, and synced.
  bool is_writing_ ABSL_GUARDED_BY(mu_) = false;
  bool is_syncing_ ABSL_GUARDED_BY(mu_) = false;
  uint64_t failures_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Status write_problem_ ABSL_GUARDED_BY(mu_);
  uint64_t failed_position_ ABSL_GUARDED_BY(mu_) = 0;  // The first record that it holds up.
  uint64_t wanted_ ABSL_GUARDED_BY(mu_) = 0;           // Of `writer_`.
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Thread writer_;
};

// Calls `visit` with each entry of a record. DataLoss: the record is not one of a SharedJournal.
absl::Status ForEachEntry(absl::string_view record,
                          absl::FunctionRef<void(uint32_t stream, absl::string_view entry)> visit);

}  // namespace embank
