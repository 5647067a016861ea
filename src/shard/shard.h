// A shard holds one hash partition of every table of a namespace. It has one owner, applies its
// changes in one order, and is recovered as a unit.

#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "src/shard/cache_budget.h"
#include "src/shard/pending_updates.h"
#include "src/shard/row_store.h"
#include "src/shard/server_journal.h"
#include "src/shard/snapshot_policy.h"
#include "src/shard/snapshot_store.h"
#include "src/shard/working_copy.h"
#include "src/shard/writer_set.h"
#include "storage/base/background_pause.h"
#include "storage/base/mutex.h"
#include "storage/catalog/damage_registry.h"

namespace embank {

class EarlyReplay;
struct SpanReading;

// What the shards of a server share. The referenced objects must outlive the shards.
struct ShardContext {
  DriveSet& drives;  // For journals.
  FileStore& files;  // For snapshots, on those same drives.
  Catalog& catalog;
  JournalKeeper& journals;
  DamageRegistry& damage;
  std::atomic<uint64_t>& rebuilt_working_copies;  // Counted when the damaged files are discarded.
  CacheBudget& cache;
  const BlockCache& blocks;
  BackgroundPause& pause;  // Of compactions and routine snapshots.
  SnapshotPolicy policy;
  bool accept_lost_tail = false;  // See ReplayOptions.
};

// Where one shard keeps its state.
struct ShardAddress {
  std::string name;
  std::string catalog_key;
  std::string drive_folder;
  std::string work_folder;  // Local and disposable.

  std::string files_folder() const { return drive_folder + "/files"; }
  std::string format1_journal_folder() const { return drive_folder + "/journal"; }
};

// Thread-safe. A shard's state is its newest snapshot plus the journal after it; destroying the
// object loses nothing that a crash would not.
class Shard final : public CacheBudget::Member {
 public:
  // The state of the working copy. A call that runs into damage fails with Unavailable, or with
  // DataLoss if the state is kLost.
  enum class Condition : uint8_t {
    kSound,        // No damage has been found so far.
    kDamaged,      // Diagnose has yet to decide between kRebuildable and kLost.
    kRebuildable,  // Closing the shard and opening it again repairs the damage.
    kLost,         // The drives have no intact copy either. The shard serves what it can read.
  };

  struct Report {
    uint64_t epoch = 0;
    int64_t rows = 0;
    SharedJournal::StreamState journal;
    RowStore::Counters cache;
    uint64_t snapshot_position = 0;
    uint64_t snapshot_bytes = 0;
    absl::Time snapshot_time;    // Of the newest snapshot, or of the opening.
    uint64_t snapshots = 0;      // Taken since the opening.
    uint64_t failed_writes = 0;  // Snapshots and write-backs that failed since the opening.
    absl::Status problem;        // The last failure to write, until a later write succeeds.
    absl::Status damage;         // The damage found in the working copy. OK if it is kSound.
  };

  // What a checkpoint needs to know of one of its snapshots.
  struct Pinned {
    std::string manifest;
    int64_t rows = 0;
    uint64_t bytes = 0;
  };

  // Takes one snapshot of each shard for a checkpoint. Each shard keeps its snapshot at least until
  // Pin is called with a higher `pin_revision` (see layout::PinKey). `cut` is called as soon as the
  // contents of all the snapshots are fixed, and `stored` after each snapshot is stored. `shards`
  // must be in order of index.
  static absl::StatusOr<std::vector<Pinned>> SnapshotTogether(
      std::span<const std::shared_ptr<Shard>> shards, uint64_t pin_revision,
      absl::FunctionRef<void()> cut, absl::FunctionRef<void()> stored);

  // A snapshot in the same store that `db` was checked out from, and whose files it can share.
  struct Origin {
    const SnapshotFolder& folder;
    const stored::SnapshotManifest& manifest;
  };

  // Creates a shard whose first snapshot is `db`, and returns that snapshot's name. `manifest`
  // describes the contents of `db`.
  static absl::StatusOr<std::string> CreateFromDb(const ShardContext& context,
                                                  const ShardAddress& address,
                                                  stored::SnapshotManifest manifest, LocalDb& db,
                                                  const Origin* origin = nullptr);

  // What a shard has to know of its namespace.
  struct NamespaceInfo {
    std::function<bool(uint32_t table)> is_dropped;
    std::set<std::string> pinned;  // The `manifests` of Pin. They must be read after the claim.
  };

  // A shard that has just been claimed.
  struct Opening {
    ShardAddress address;
    std::shared_ptr<ShardClaim> claim;
    NamespaceInfo namespace_info;
    // If given, Open goes on from it where it can, and leaves it empty in any case.
    EarlyReplay* early = nullptr;
  };

  // Checks out each shard's newest snapshot, and replays the journal, which is read once for all of
  // them. The caller must call RemoveObsoleteFiles afterwards. If a working copy turns out to be
  // damaged, this removes the damaged files and returns an error for which CallsForReopening is
  // true. Outside a cluster all shards are opened or none, so that they agree on the journal's end.
  static std::vector<absl::StatusOr<std::shared_ptr<Shard>>> Open(
      const ShardContext& context, std::span<const Opening> openings);

  // Whether this error from Open means that opening again, with a new claim, would succeed.
  static bool CallsForReopening(const absl::Status& error);

  ShardClaim& claim() const { return *claim_; }
  ServerJournal& journal() const { return *journal_; }
  const std::string& name() const { return name_; }

  absl::Status Read(const Table& table, const RowRead& read);

  absl::StatusOr<ScannedRows> Scan(const Table& table, const RowScan& scan);

  // Where a table stands. The shard keeps the ids of its later changes at hand, for scans.
  absl::StatusOr<ShardVersion> VersionOf(uint32_t table);
  // Makes sure that a recovery applies all changes so far, and in the same order.
  absl::Status MakeDurable() ABSL_LOCKS_EXCLUDED(order_mu_);

  // How Accept would treat a change with these requests. Returns the first verdict that is not
  // kNew, or kNew if all the requests are new.
  WriterSet::Verdict Classify(std::span<const RequestId> requests) const
      ABSL_LOCKS_EXCLUDED(writers_mu_);

  // A change without a transaction, on its way through Preload, Accept and ApplyAccepted.
  struct Staged {
    Shard* shard = nullptr;  // The caller keeps it alive until ApplyAccepted has returned.
    Change change;
    uint64_t digest = change.Digest();  // Taken before any lock is.
    int64_t evicted_rows = 0;           // Valid once it is applied.
    uint64_t turn = 0;                  // How many changes the shard has to apply before it is.
  };

  // Does all that can fail for want of memory or of a row, and changes nothing.
  absl::Status Preload(const Change& change) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Puts the changes into one journal record, and leaves out those whose request was accepted
  // before. Their shards are of one namespace, and in order of index. After OK all will be applied,
  // unless a crash takes all of them. After a failure none will.
  static absl::Status Accept(std::span<const std::shared_ptr<Staged>> changes);

  // Applies the accepted changes up to this one, in the journal's order. After a failure they stay
  // accepted, and the next call tries again.
  absl::Status ApplyAccepted(const Staged& staged) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Those three for one shard.
  absl::Status Apply(Change change) ABSL_LOCKS_EXCLUDED(flush_mu_, order_mu_, change_mu_);

  // Journals a change that has a transaction, unless that was done before, and applies nothing. A
  // vote that is neither `applied` nor `refused` has the transaction's digest. `forgotten` comes
  // with `refused`. The vote counts only after AwaitDurable, as does that of QueryUpdate.
  absl::StatusOr<Votes> PrepareUpdate(Change change) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // What PrepareUpdate has answered for a round with this replica's request. nullopt if this
  // attempt has not got that far.
  std::optional<Votes> VoteForReplica(RequestId request, uint32_t attempt) const;

  // Applies the transaction that has this request, which all its shards must have prepared. The
  // vote is `applied`, or `missing` if a loss of power has taken a part that was not synced. It
  // writes nothing: the next record says that the transaction was applied, and with which
  // stamps. `stamps_of` gives those for each of its changes.
  using Stamper = absl::FunctionRef<std::vector<int64_t>(const Change&)>;
  absl::StatusOr<Votes> CommitUpdate(RequestId request, Stamper stamps_of)
      ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Waits until the shard has prepared or applied the request, and returns whether it has.
  bool AwaitPart(RequestId request, absl::Time deadline) ABSL_LOCKS_EXCLUDED(order_mu_);

  // The shard's vote on a transaction. With `refuse_if_missing` the vote is final.
  absl::StatusOr<Votes> QueryUpdate(const TransactionId& id, bool refuse_if_missing)
      ABSL_LOCKS_EXCLUDED(change_mu_);

  // Forgets a transaction that another shard has refused.
  absl::Status AbortUpdate(const TransactionId& id) ABSL_LOCKS_EXCLUDED(change_mu_);

  // While it has_recovered(), the rows may lack an acknowledged update, so only the three methods
  // above may be called.
  const PendingUpdates& pending() const { return pending_; }
  void NoteUnacknowledged(const TransactionId& id) { pending_.NoteUnacknowledged(id); }

  // Waits until every change journaled so far may be acknowledged under the sync mode.
  absl::Status AwaitDurable() { return journal_->Await(*stream_); }

  // Journals the commits that no entry has carried, if none was made since the last call, and
  // applies what has failed to be.
  void CatchUp() ABSL_LOCKS_EXCLUDED(order_mu_, change_mu_);

  // Puts every change applied so far on the disk.
  absl::Status Sync() ABSL_LOCKS_EXCLUDED(order_mu_, change_mu_);

  // Stores the shard's exact state at this moment and trims the journal. Changes are blocked only
  // during the *cut*, which fixes the snapshot's contents and starts a segment of the journal.
  absl::Status Snapshot() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);
  // Removes the files that the snapshot taken by Open has replaced, and a journal of format 1. It
  // is separate from Open so that the shard can serve calls meanwhile.
  absl::Status RemoveObsoleteFiles() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_);
  // Takes a snapshot if the shard still needs the journal of an earlier owner or start.
  absl::Status ReplaceInheritedJournal() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);
  // How long one core would take to apply the entries since the last snapshot after a restart.
  absl::Duration ReplayWork() const ABSL_LOCKS_EXCLUDED(report_mu_);
  // That work would take `crowding` times as long, since other shards need the cores too.
  double SnapshotUrgency(bool disk_low, double crowding = 1) const;

  // As RowStore::Warm.
  absl::StatusOr<bool> Warm();
  uint64_t uncached_bytes() const { return rows_.uncached_bytes(); }

  // Waits for the snapshot or write-back in progress. Routine snapshots are then put off until the
  // next one, or for ten seconds, so that a checkpoint or a handover finds the shard idle.
  void AwaitSnapshots() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, report_mu_);

  // Sets which snapshots are kept for checkpoints, and removes the files of the others. Besides
  // `manifests`, it keeps the newest snapshot, and those that SnapshotTogether took at this
  // `pin_revision` or a higher one. Does nothing if an earlier call had a higher `pin_revision`.
  absl::Status Pin(std::set<std::string> manifests, uint64_t pin_revision)
      ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_);

  // The newest snapshot and the names of the pinned manifests. stored_files() first waits for a
  // snapshot that is in progress.
  struct StoredFiles {
    std::string folder;  // With a '/' at its end.
    std::string newest_name;
    std::shared_ptr<const stored::SnapshotManifest> newest;  // Null once the shard is closed.
    std::set<std::string> pinned;
  };
  StoredFiles stored_files() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_);

  // Repairs the newest snapshot's files at these paths by uploading them again from the working
  // copy. If one of them is the manifest, or is no longer in the working copy, this takes a new
  // snapshot that does not need it.
  absl::Status Reupload(const std::set<std::string>& paths)
      ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_);

  Condition condition() const ABSL_LOCKS_EXCLUDED(report_mu_);

  // Reads the whole working copy, and sets the condition to kDamaged if it finds damage.
  void Scrub(Pace pace) ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_);

  // Decides whether a working copy that is kDamaged is kRebuildable or kLost. After an error it is
  // still kDamaged. Calls must not overlap.
  absl::Status Diagnose() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_, report_mu_);

  // Forgets a table that the catalog no longer has. Its disk space returns with Reclaim.
  void DropTable(uint32_t table) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  // Compacts the shard's files if a table was dropped, or if an eighth of their bytes were evicted,
  // or on a low disk if they are larger than their rows need. That may take long, but the shard
  // keeps serving calls. It also ends the pause of RocksDB's own compactions after an opening.
  absl::Status Reclaim(bool disk_low = false)
      ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);
  // Leaves no evicted or dropped row in the working copy and the newest snapshot.
  absl::Status Compact() ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);
  void StopReclaiming() { db_->StopCompacting(); }

  // Makes later calls fail with `reason`, without waiting for anything. A second call keeps the
  // first reason. Only the thread that took the shard out of its namespace may call this or the
  // next two.
  void StopServing(absl::Status reason);

  // StopServing, which also waits for an upload in progress and ends the shard's entries in the
  // journal. Another server may open the shard from then on.
  void StopWriting(absl::Status reason) ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);

  // StopWriting, which also frees the cache and closes RocksDB, so that the shard's files can be
  // removed. If the working copy is kRebuildable, this also removes its damaged files.
  void Close(absl::Status reason) ABSL_LOCKS_EXCLUDED(snapshot_mu_, flush_mu_, change_mu_);

  // Bytes of RocksDB's files, and of those that the next snapshot has to store.
  uint64_t file_bytes() const { return db_->bytes(); }
  uint64_t unstored_bytes() const ABSL_LOCKS_EXCLUDED(report_mu_);

  absl::StatusOr<std::vector<RowStore::TableState>> tables() const;
  bool is_closed() const { return closed_; }
  Report report() const ABSL_LOCKS_EXCLUDED(report_mu_);

  uint64_t clean_bytes() const override { return rows_.clean_bytes(); }
  uint64_t unwritten_bytes() const override {
    return rows_.unwritten_bytes() + pending_.unwritten_bytes();
  }
  void Sweep(bool wait) override ABSL_LOCKS_EXCLUDED(change_mu_);
  absl::Status WriteBack() override ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Public only so that Create can use std::make_shared.
  Shard(const ShardContext& context, const ShardAddress& address,
        const stored::SnapshotManifest& snapshot, std::unique_ptr<LocalDb> db,
        const std::vector<RowStore::TableState>& tables);

 private:
  // A copy of the newest snapshot's name and manifest, which can be read without snapshot_mu_.
  struct Newest {
    std::string name;
    std::shared_ptr<const stored::SnapshotManifest> manifest;

    // Whether the file with that stored name is the manifest itself or one that it lists.
    bool Needs(const std::string& stored_name) const;
  };

  class Opener;
  friend class EarlyReplay;

  // The shard as of `snapshot`, from which `db` was opened. Until Own it can only replay entries,
  // give memory back, and be closed.
  static absl::StatusOr<std::shared_ptr<Shard>> Create(const ShardContext& context,
                                                       const ShardAddress& address,
                                                       const stored::SnapshotManifest& snapshot,
                                                       std::unique_ptr<LocalDb> db,
                                                       const NamespaceInfo& namespace_info);
  void Own(std::shared_ptr<ShardClaim> claim, std::shared_ptr<ServerJournal> journal,
           std::unique_ptr<SnapshotStore> snapshots) ABSL_LOCKS_EXCLUDED(snapshot_mu_);

  // Called when Open has found `damage` in the working copy, which must be closed by now. Removes
  // the damaged files if the drives can replace them, and returns the error for Open to report.
  static absl::Status DiscardDamage(const ShardContext& context, const ShardAddress& address,
                                    const Newest& snapshot, const absl::Status& damage);
  Newest newest() const ABSL_LOCKS_EXCLUDED(report_mu_);
  // Returns DataLoss if the last Diagnose found a file lost that the newest snapshot still needs
  // and that has not been repaired since.
  absl::Status Loss() const ABSL_LOCKS_EXCLUDED(report_mu_);
  // Passes on the result of a read of the working copy, but replaces Unavailable by the error of
  // Loss() if there is one, because retrying would not help then.
  absl::Status ExplainRead(const absl::Status& outcome) const ABSL_LOCKS_EXCLUDED(report_mu_);
  // Fails while a checkpoint of this shard might include a damaged file.
  absl::Status CheckUndamaged() const ABSL_LOCKS_EXCLUDED(report_mu_);
  // A reading that replays the span in this shard. `namespace_info` must outlive it.
  SpanReading ReadingOf(const JournalSpan& span, const NamespaceInfo& namespace_info);
  // ReadSpans, in batches that suit the cache.
  static void ReplaySpans(const ShardContext& context, std::span<SpanReading> readings, bool peeks);
  // Caches the rows that the entries name.
  void Foresee(std::span<const absl::string_view> entries, bool are_last)
      ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  absl::Status Replay(absl::string_view entry, const NamespaceInfo& namespace_info)
      ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  absl::Status ReplayDecisions(const Decisions& decisions)
      ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Read for a lookup that has RowRead::including.
  absl::Status ReadIncluding(const Table& table, const RowRead& read)
      ABSL_LOCKS_EXCLUDED(change_mu_);

  // For a change whose request is a duplicate. Unavailable if it is a round, since the requests of
  // its other replicas may be new. InvalidArgument if the request was applied with other contents.
  absl::Status CheckRepeatable(const Change& change) const ABSL_LOCKS_EXCLUDED(writers_mu_);
  // Fails while the journal takes no changes. Call it without locks.
  absl::Status CheckJournal() const;

  // An entry for the journal, which also has the commits since the last. The caller clears those
  // once it is appended.
  SharedJournal::Entry EntryFor(std::shared_ptr<const Change> change,
                                std::optional<TransactionId> refusal = std::nullopt) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_);
  absl::Status Append(std::shared_ptr<const Change> change,
                      std::optional<TransactionId> refusal = std::nullopt)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_);
  void JournalCommits() ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_);
  absl::Status Refuse(const TransactionId& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_, change_mu_);

  // Notes a change's place in the order: its requests, and the definitions of its tables.
  void NoteOrdered(const Change& change, uint64_t digest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_);
  // Applies accepted changes until that many are applied in all.
  absl::Status ApplyUpTo(uint64_t turn) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mu_);
  // Applies a change after all accepted ones, and calls NoteOrdered.
  absl::Status ApplyInOrder(const Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_, change_mu_);
  // Loads the rows of a change, applies it but for its dropped tables, and returns how many rows it
  // evicted.
  absl::StatusOr<int64_t> ApplyToRows(const Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mu_);

  // What a write-back has to store.
  struct Frozen {
    RowStore::Frozen rows;
    PendingUpdates::Frozen pending;
  };
  Frozen Freeze() ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_, change_mu_);
  absl::Status WriteFrozen(Frozen frozen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);

  // Sums that only grow.
  struct Activity {
    uint64_t ids = 0;
    uint64_t changed_rows = 0;  // A row counts again after each write-back.
  };
  Activity activity() const {
    return {rows_.applied_ids(), rows_.written_rows() + rows_.unwritten_rows()};
  }

  // A snapshot has three steps. TakeCut fixes its contents by freezing the dirty rows at a journal
  // position. WriteCut writes those rows to RocksDB and pins RocksDB's files. Store uploads the
  // files to the drives, which needs no flush_mu_. Each step passes on the error of the one before.
  // Every cut must be passed to WriteCut, because its rows stay frozen until then.
  struct Cut {
    std::shared_ptr<stored::SnapshotManifest> manifest;
    Frozen frozen;
    SharedJournal::Cut journal;
    Activity activity;
    // WriteCut sets these two.
    LocalDb::Files files;
    uint64_t db_version = 0;
  };
  absl::StatusOr<Cut> TakeCut() ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_, flush_mu_);
  absl::StatusOr<Cut> WriteCut(absl::StatusOr<Cut> cut)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_, flush_mu_);
  absl::StatusOr<Cut> TakeAndWriteCut() ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_)
      ABSL_LOCKS_EXCLUDED(flush_mu_);
  absl::Status Store(absl::StatusOr<Cut> cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_);
  // Store is Upload, the draft's commit, NoteCommitted and RemoveReplaced.
  absl::StatusOr<SnapshotStore::Draft> Upload(const Cut& cut)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_);
  void NoteCommitted(const Cut& cut, SnapshotStore::Draft draft)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_);
  absl::Status RemoveReplaced() ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_);
  absl::StatusOr<LocalDb::Files> PinFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_)
      ABSL_LOCKS_EXCLUDED(flush_mu_);
  void NoteNewestSnapshot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(snapshot_mu_);
  absl::Status NoteOutcome(const absl::Status& outcome) ABSL_LOCKS_EXCLUDED(report_mu_);
  absl::Status CheckOpen() const;

  const ShardContext context_;
  const std::string name_;
  const std::string format1_journal_folder_;
  const SnapshotFolder folder_;
  const std::unique_ptr<LocalDb> db_;
  RowStore rows_;
  PendingUpdates pending_;
  // Own sets these three, once.
  std::shared_ptr<ShardClaim> claim_;
  std::shared_ptr<ServerJournal> journal_;
  std::shared_ptr<SharedJournal::Stream> stream_;
  // Whether it needs a journal other than the present one, until its next snapshot.
  std::atomic<bool> has_older_spans_ = false;
  // The db_->version() of the newest snapshot, or older.
  std::atomic<uint64_t> snapshot_db_version_;
  absl::Status close_reason_;  // Set once, before closed_.
  std::atomic<bool> closed_ = false;
  // Reclaim has work to do while the first count is above the second.
  std::atomic<uint64_t> reclaims_due_ = 0;
  std::atomic<uint64_t> reclaims_done_ = 0;

  // Held throughout a snapshot, its upload included. No update waits for it.
  Mutex snapshot_mu_ ABSL_ACQUIRED_BEFORE(flush_mu_);
  std::unique_ptr<SnapshotStore> snapshots_ ABSL_GUARDED_BY(snapshot_mu_)
      ABSL_PT_GUARDED_BY(snapshot_mu_);
  // The snapshots that SnapshotTogether took for checkpoints that may still be committed. Maps each
  // manifest's name to the pin revision at which it was taken.
  std::map<std::string, uint64_t> captured_ ABSL_GUARDED_BY(snapshot_mu_);
  // Whether the snapshot that Open took has replaced files that are not removed yet.
  bool has_obsolete_files_ ABSL_GUARDED_BY(snapshot_mu_) = false;
  uint64_t pin_revision_ ABSL_GUARDED_BY(snapshot_mu_) = 0;

  // Held throughout a write-back, which touches only the local disk.
  Mutex flush_mu_ ABSL_ACQUIRED_BEFORE(order_mu_);

  // Puts changes in the journal's order. Accept holds it for several shards, and only briefly.
  Mutex order_mu_ ABSL_ACQUIRED_BEFORE(change_mu_);
  std::vector<Decisions::Commit> unjournaled_commits_ ABSL_GUARDED_BY(order_mu_);
  bool has_recent_commits_ ABSL_GUARDED_BY(order_mu_) = false;  // Since the last CatchUp.
  // The definitions that a replay of all entries so far would leave, as far as they are known.
  std::map<uint32_t, std::shared_ptr<const Table>> ordered_tables_ ABSL_GUARDED_BY(order_mu_);
  uint64_t accepted_count_ ABSL_GUARDED_BY(order_mu_) = 0;
  uint64_t prepared_count_ ABSL_GUARDED_BY(order_mu_) = 0;

  // Held while a change is applied, and keeps its rows from being evicted. Of the reads, only
  // ReadIncluding takes it.
  Mutex change_mu_ ABSL_ACQUIRED_BEFORE(writers_mu_, accepted_mu_);
  uint64_t applied_count_ ABSL_GUARDED_BY(change_mu_) = 0;
  std::set<uint32_t> dropped_tables_ ABSL_GUARDED_BY(change_mu_);
  // Since reclaims_due_ was last raised for evictions.
  uint64_t evicted_bytes_ ABSL_GUARDED_BY(change_mu_) = 0;

  Mutex accepted_mu_;
  std::deque<std::shared_ptr<Staged>> accepted_ ABSL_GUARDED_BY(accepted_mu_);  // Not applied yet.

  // writers_ is changed only while order_mu_ is held too.
  mutable Mutex writers_mu_;
  WriterSet writers_ ABSL_GUARDED_BY(writers_mu_);

  mutable Mutex report_mu_;
  Report report_ ABSL_GUARDED_BY(report_mu_);
  Newest newest_ ABSL_GUARDED_BY(report_mu_);
  Activity covered_activity_ ABSL_GUARDED_BY(report_mu_);  // At the newest snapshot's cut.
  absl::Time snapshots_deferred_until_ ABSL_GUARDED_BY(report_mu_) = absl::InfinitePast();
  // The result of the last Diagnose.
  std::optional<Diagnosis> diagnosis_ ABSL_GUARDED_BY(report_mu_);
};

}  // namespace embank
