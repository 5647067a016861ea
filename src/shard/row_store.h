// The rows of one shard: a cache in front of RocksDB. It knows nothing of durability.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "src/shard/apply.h"
#include "src/shard/cache_budget.h"
#include "src/shard/change.h"
#include "src/shard/recent_changes.h"
#include "src/shard/row_access.h"
#include "storage/base/mutex.h"
#include "storage/rocksdb/local_db.h"

namespace embank {

// The newest value of a row is in the cache if the row is there, and in RocksDB otherwise: a
// changed row stays cached until a write-back has stored it.
//
// Read and Warm may run at any time. The caller must serialize Prepare-then-Apply, Preload, Freeze,
// Sweep and Drop. It must also keep Freeze-then-WriteBack, Scan and Drop from overlapping, except
// that scans may overlap each other.
class RowStore {
 public:
  struct Counters {
    uint64_t hits = 0;    // Rows that lookups and changes found in the cache.
    uint64_t misses = 0;  // Rows that they had to ask RocksDB for.
  };
  struct TableState {
    std::shared_ptr<const Table> table;
    TableFacts facts;
  };
  using Prepared = std::vector<PreparedPart>;
  // The rows that a write-back has to store, and the tables that it has to erase.
  struct Frozen {
    // By table and kind; see RowCache::Freeze.
    std::map<std::pair<uint32_t, RowKind>, RowCache::Ids> ids;
    std::vector<uint32_t> dropped;
    // As far as the rows decide them. The caller may only turn them off.
    LocalDb::WriteHints hints = {.replaces_all = true, .stays_unread = true};
    // If set, it adds keys that sort before those of all rows to the same atomic write.
    std::function<absl::Status(LocalDb::Batch&)> write_first;
  };

  // `tables` describes what `db` holds.
  RowStore(LocalDb& db, CacheBudget& budget, const std::vector<TableState>& tables);

  // Never waits for a write to the disk.
  absl::Status Read(const Table& table, const RowRead& read);

  // Amends the results of a lookup to what they will be after a part's steps. It applies those to
  // copies of the rows. It is serialized like Prepare.
  absl::Status Preview(const Change& change, const Change::Part& part, const RowRead& read);

  absl::StatusOr<ScannedRows> Scan(const Table& table, const RowScan& scan);
  // Answers a scan that has `changed_after` from memory, if it can. It may run at any time.
  std::optional<ScannedRows> ScanRecent(const Table& table, const RowScan& scan) const;
  // Returns a table's facts, and keeps the ids of its later changes for ScanRecent. It may run at
  // any time.
  TableFacts WatchChanges(uint32_t table) ABSL_LOCKS_EXCLUDED(mu_);

  // Reads the next few entries of the tables that are not wholly cached into the cache, in the
  // order of their keys, which is many times faster than reading them by id. Returns false, and
  // starts over at the next call, when it has reached the end. Calls must not overlap.
  absl::StatusOr<bool> Warm();

  // Brings the existing rows of a change into the cache before it is journaled, so that a row which
  // cannot be read fails it now. It costs nothing for tables that are wholly cached.
  absl::Status Preload(const Change& change);
  // The same right before Apply.
  absl::StatusOr<Prepared> Prepare(const Change& change);
  // Readers see all of the change or none of it. Returns what it added to each part's table.
  std::vector<TableFacts> Apply(const Change& change, const Prepared& prepared);

  // If all entries are cached and most are dirty, this makes the rest dirty too. The next
  // write-back can then replace RocksDB's files, which costs less than compacting them. It counts
  // as part of that write-back.
  void CompleteDirtyRows();

  // Fixes what the next WriteBack will store, in time independent of the number of rows.
  Frozen Freeze();
  // Makes RocksDB hold the rows exactly as they were at the Freeze. After a failure the rows stay
  // dirty.
  absl::Status WriteBack(Frozen frozen);

  void Sweep();

  // Forgets a table. The next write-back erases its rows.
  void Drop(uint32_t table);

  // A table's state; `table` is null if no change has named it.
  TableState state(uint32_t table) const;
  std::vector<TableState> states() const;

  uint64_t clean_bytes() const { return clean_bytes_; }
  uint64_t unwritten_bytes() const { return unwritten_bytes_; }
  // The memory that the entries which are not cached would take.
  uint64_t uncached_bytes() const { return uncached_bytes_; }
  // A sum that only grows: of the rows that write-backs have stored.
  uint64_t written_rows() const { return written_rows_; }
  uint64_t unwritten_rows() const { return unwritten_rows_; }
  // A sum that only grows: of the ids in the changes that were applied.
  uint64_t applied_ids() const { return applied_ids_; }
  Counters counters() const { return {hits_, misses_}; }

 private:
  // What a table adds to the sums of the same names.
  struct Sizes {
    uint64_t clean_bytes = 0;
    uint64_t unwritten_bytes = 0;
    uint64_t unwritten_rows = 0;
    uint64_t uncached_bytes = 0;
  };
  struct Entry {
    Entry(const std::shared_ptr<const Table>& table, CacheBudget& budget);

    // Whether all entries of this kind are cached, so that a miss need not ask RocksDB.
    bool all_cached(RowKind kind) const {
      return std::cmp_equal(caches[kind].size(), state.facts.entries(kind));
    }
    bool all_cached() const {
      return std::ranges::all_of(kRowKinds, [this](RowKind kind) { return all_cached(kind); });
    }

    TableState state;
    TableCaches caches;
    Sizes counted;
    CacheBudget::Loan own_memory;
  };
  // A place in the order of RocksDB's keys.
  struct Cursor {
    uint32_t table = 0;
    RowKind kind = RowKind::kRow;
    int64_t id = std::numeric_limits<int64_t>::min();
  };
  // Rows read from RocksDB.
  struct Fetched {
    std::vector<uint32_t> found;   // Indexes into the ids asked for, in the order of `values`.
    std::string values;            // Stored forms.
    std::vector<uint32_t> absent;  // Indexes of the ids that have no row.
  };

  static size_t StoredBytes(const Table& table, RowKind kind) {
    return Row::StoredBytes(kind == RowKind::kRow ? table.packing().words() : 0);
  }
  absl::Status WrongWidth(const Table& table) const;

  Entry* Find(uint32_t table) const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  bool IsWhollyCached(const Change::Part& part) const ABSL_LOCKS_EXCLUDED(mu_);
  Entry& FindOrAdd(const std::shared_ptr<const Table>& table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::StatusOr<Fetched> Fetch(const Table& table, RowKind kind, std::span<const int64_t> ids,
                                std::vector<uint32_t> missing, bool in_bulk) const;
  // Caches the fetched rows, and puts each into `rows` at its index.
  void Admit(Entry& entry, RowKind kind, std::span<const int64_t> ids, const Fetched& fetched,
             std::span<Row*> rows) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Brings these entries into the cache, and returns them as for PreparedPart::rows.
  absl::StatusOr<std::vector<Row*>> Gather(const std::shared_ptr<const Table>& table, RowKind kind,
                                           std::span<const int64_t> ids, bool was_preloaded)
      ABSL_LOCKS_EXCLUDED(mu_);
  // Gathers all entries that a part can touch, and returns those of its own kind.
  absl::StatusOr<std::vector<Row*>> GatherFor(const Change::Part& part, bool was_preloaded)
      ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<ScannedRows> ScanForChanges(const Table& table, const RowScan& scan);
  absl::Status WriteRows(const Frozen& frozen, LocalDb::Batch& batch) ABSL_LOCKS_EXCLUDED(mu_);
  // The tables, if all their entries are cached and most are dirty. Otherwise none.
  std::vector<uint32_t> MostlyDirtyTables() const ABSL_LOCKS_EXCLUDED(mu_);
  // Moves `warmed_` on to entries that are not all cached, and returns their table. Null at the
  // end.
  std::shared_ptr<const Table> NextToWarm() ABSL_SHARED_LOCKS_REQUIRED(mu_);
  // Brings the sums up to date with a table. Only the write-back may call this with the lock in
  // shared mode, so two calls never overlap.
  void Recount(Entry& entry) ABSL_SHARED_LOCKS_REQUIRED(mu_);
  void SetSizes(Entry& entry, const Sizes& sizes) ABSL_SHARED_LOCKS_REQUIRED(mu_);

  LocalDb& db_;
  CacheBudget& budget_;
  RecentChanges recent_{budget_};
  Cursor warmed_;  // Only Warm uses it.
  std::atomic<uint64_t> clean_bytes_ = 0;
  std::atomic<uint64_t> unwritten_bytes_ = 0;
  std::atomic<uint64_t> unwritten_rows_ = 0;
  std::atomic<uint64_t> uncached_bytes_ = 0;
  std::atomic<uint64_t> written_rows_ = 0;
  std::atomic<uint64_t> applied_ids_ = 0;
  std::atomic<uint64_t> hits_ = 0;
  std::atomic<uint64_t> misses_ = 0;

  mutable Mutex mu_;  // Never held across a disk access.
  std::map<uint32_t, std::unique_ptr<Entry>> tables_ ABSL_GUARDED_BY(mu_);
  std::set<uint32_t> watched_ ABSL_GUARDED_BY(mu_);  // Tables with readers and without an entry.
  std::vector<uint32_t> dropped_ ABSL_GUARDED_BY(mu_);
  uint64_t write_backs_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace embank
