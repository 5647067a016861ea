// The unit of ownership, order and recovery: one part of every table of a namespace.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "src/shard/cache_budget.h"
#include "src/shard/row_store.h"
#include "src/shard/snapshot_policy.h"
#include "src/shard/snapshot_store.h"
#include "src/shard/writer_set.h"
#include "storage/journal/journal.h"

namespace embank {

enum class SyncMode : uint8_t {
  kInterval,  // A change is acknowledged once the operating system has it.
  kAlways,    // A change is acknowledged once the disk has it.
};

// What the shards of a server share. It outlives them.
struct ShardContext {
  DriveSet& drives;  // For journals.
  FileStore& files;  // For snapshots, on those same drives.
  Catalog& catalog;
  CacheBudget& cache;
  const BlockCache& blocks;
  SyncMode sync = SyncMode::kInterval;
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
  std::string journal_folder() const { return drive_folder + "/journal"; }
};

// Thread-safe. A shard's state is its newest snapshot plus the journal after it; destroying the
// object loses nothing that a crash would not.
class Shard final : public CacheBudget::Member {
 public:
  struct Report {
    uint64_t epoch = 0;
    int64_t rows = 0;
    Journal::State journal;
    RowStore::Counters cache;
    uint64_t snapshot_position = 0;
    uint64_t snapshot_bytes = 0;
    absl::Time snapshot_time;    // Of the newest snapshot, or of the opening.
    uint64_t snapshots = 0;      // Taken since the opening.
    uint64_t failed_writes = 0;  // Snapshots and write-backs that failed since the opening.
    absl::Status problem;        // The last failure that has not been made good.
  };

  // What a checkpoint needs to know of one of its snapshots.
  struct Pinned {
    std::string manifest;
    int64_t rows = 0;
    uint64_t bytes = 0;
  };

  // Takes one snapshot of each shard, and keeps them until a Pin of a later `turn`. `cut` is called
  // as soon as all their states are fixed, and `stored` after each. `shards` are in order of index.
  static absl::StatusOr<std::vector<Pinned>> SnapshotTogether(
      std::span<const std::shared_ptr<Shard>> shards, uint64_t turn, absl::FunctionRef<void()> cut,
      absl::FunctionRef<void()> stored);

  // A snapshot in the same store that `db` was checked out from, and whose files it can share.
  struct Origin {
    const SnapshotFolder& folder;
    const stored::SnapshotManifest& manifest;
  };

  // Brings a shard into being whose first snapshot is `db`, which holds what `manifest` says.
  static absl::Status Seed(const ShardContext& context, const ShardAddress& address,
                           stored::SnapshotManifest manifest, LocalDb& db,
                           const Origin* origin = nullptr);

  // What a shard has to know of its namespace.
  struct Setting {
    std::function<bool(uint32_t table)> is_dropped;
    std::set<std::string> pinned;  // As for Pin, and read after the claim.
  };

  // Checks out the newest snapshot of a shard that has just been claimed, and replays the journal.
  // Tidy has to follow.
  static absl::StatusOr<std::shared_ptr<Shard>> Open(const ShardContext& context,
                                                     const ShardAddress& address,
                                                     const std::shared_ptr<ShardClaim>& claim,
                                                     Setting setting);

  ShardClaim& claim() const { return *claim_; }
  const std::string& name() const { return name_; }

  absl::Status Read(const Table& table, const RowRead& read);

  absl::StatusOr<ScannedRows> Scan(const Table& table, const RowScan& scan);

  // What Apply would make of a change with these requests: that of the first that is not new.
  WriterSet::Verdict Judge(std::span<const RequestId> requests) const
      ABSL_LOCKS_EXCLUDED(writers_mu_);

  // Journals and applies a change, unless its request was applied before, and returns how many
  // rows it evicted. Parts for dropped tables are left out. After a failure the change is not
  // applied, though a restart may apply it; sending it again is safe either way if it has a writer.
  absl::StatusOr<int64_t> Apply(Change change) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Waits until every change applied so far may be acknowledged under the sync mode.
  absl::Status Settle();

  // Puts every change applied so far on the disk.
  absl::Status Sync();

  // Stores the shard's exact state at this moment and trims the journal. Changes are held up
  // only for the cut, which takes microseconds.
  absl::Status Snapshot() ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  // Removes what the snapshot of the opening has replaced. Calls need not wait for that.
  absl::Status Tidy() ABSL_LOCKS_EXCLUDED(flush_mu_);
  double SnapshotUrgency(bool disk_low) const;

  // Keeps the snapshots with these manifests from now on, and removes the files of all others but
  // the newest and those of this `turn` or a later one. A call with an outdated turn does nothing.
  absl::Status Pin(std::set<std::string> manifests, uint64_t turn) ABSL_LOCKS_EXCLUDED(flush_mu_);

  // The paths and sizes of the newest snapshot's files, and the paths of the pinned manifests, once
  // no snapshot is being taken. Manifests count as empty.
  struct Holdings {
    std::map<std::string, uint64_t> files;
    std::set<std::string> pinned;
  };
  Holdings holdings() ABSL_LOCKS_EXCLUDED(flush_mu_);

  // Stores the newest snapshot's files at these paths again, from the working copy.
  absl::Status Restock(const std::set<std::string>& paths) ABSL_LOCKS_EXCLUDED(flush_mu_);

  // Forgets a table that the catalog no longer has. Its disk space returns with Reclaim.
  void DropTable(uint32_t table) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  // Rewrites the shard's files if a table was dropped, or an eighth of their bytes evicted. That
  // may take long, but holds nothing up.
  absl::Status Reclaim() ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  void StopReclaiming() { db_->StopCompacting(); }

  // Ends all writing and frees the cache, so that the shard's files can be removed. Later changes
  // fail with `reason`.
  void Close(absl::Status reason) ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // Bytes of RocksDB's files that the next snapshot has to store.
  uint64_t unstored_bytes() const ABSL_LOCKS_EXCLUDED(report_mu_);

  absl::StatusOr<std::vector<RowStore::TableState>> tables() const;
  bool is_closed() const { return closed_; }
  Report report() const ABSL_LOCKS_EXCLUDED(report_mu_);

  uint64_t clean_bytes() const override { return rows_.clean_bytes(); }
  uint64_t unwritten_bytes() const override { return rows_.unwritten_bytes(); }
  void Sweep(bool wait) override ABSL_LOCKS_EXCLUDED(change_mu_);
  absl::Status WriteBack() override ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);

  // For Open alone.
  Shard(const ShardContext& context, std::string name, std::shared_ptr<ShardClaim> claim,
        std::unique_ptr<SnapshotStore> snapshots, std::unique_ptr<LocalDb> db,
        const std::vector<RowStore::TableState>& tables);

 private:
  absl::Status Replay(absl::string_view record, const Setting& setting)
      ABSL_LOCKS_EXCLUDED(flush_mu_, change_mu_);
  // Returns how many rows the change evicted.
  int64_t Finish(const Change& change, const RowStore::Prepared& prepared)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mu_);
  // A snapshot is these two steps. A Cut that succeeded must be stored.
  struct Cut;
  absl::StatusOr<Cut> TakeCut() ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);
  absl::Status Store(absl::StatusOr<Cut> cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);
  // Store is these two.
  absl::Status Commit(absl::StatusOr<Cut> cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);
  absl::Status RemoveReplaced() ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);
  void NoteNewestSnapshot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mu_);
  absl::Status NoteOutcome(const absl::Status& outcome) ABSL_LOCKS_EXCLUDED(report_mu_);
  absl::Status CheckOpen() const;

  const ShardContext context_;
  const std::string name_;
  const std::shared_ptr<ShardClaim> claim_;
  const std::unique_ptr<LocalDb> db_;
  RowStore rows_;
  std::unique_ptr<Journal> journal_;           // Set once, by Open.
  std::atomic<uint64_t> snapshot_db_version_;  // What the newest snapshot holds, or older.
  absl::Status close_reason_;                  // Set once, before closed_.
  std::atomic<bool> closed_ = false;
  // How often reclaiming was called for, and how many of these calls it has answered.
  std::atomic<uint64_t> reclaims_due_ = 0;
  std::atomic<uint64_t> reclaims_done_ = 0;

  // Held throughout a write-back or snapshot.
  absl::Mutex flush_mu_ ABSL_ACQUIRED_BEFORE(change_mu_);
  const std::unique_ptr<SnapshotStore> snapshots_ ABSL_PT_GUARDED_BY(flush_mu_);
  std::map<std::string, uint64_t> captured_ ABSL_GUARDED_BY(flush_mu_);  // Turns by manifest.
  bool untidy_ ABSL_GUARDED_BY(flush_mu_) = false;  // Only the opening has taken a Cut.
  uint64_t pinned_turn_ ABSL_GUARDED_BY(flush_mu_) = 0;

  // Puts changes in order, and keeps their rows from being evicted. Reads never take it.
  absl::Mutex change_mu_ ABSL_ACQUIRED_BEFORE(writers_mu_);
  std::set<uint32_t> dropped_tables_ ABSL_GUARDED_BY(change_mu_);
  uint64_t evicted_bytes_ ABSL_GUARDED_BY(change_mu_) = 0;  // Since reclaiming was last due.

  // Changed only under change_mu_ as well.
  mutable absl::Mutex writers_mu_;
  WriterSet writers_ ABSL_GUARDED_BY(writers_mu_);

  mutable absl::Mutex report_mu_;
  Report report_ ABSL_GUARDED_BY(report_mu_);
  std::set<std::string> stored_tables_ ABSL_GUARDED_BY(report_mu_);  // By their local names.
};

}  // namespace embank
