// RocksDB as a sorted map on the local disk that is written only by ingesting whole files.
// There is no write-ahead log and the memtable stays empty, so its files are all of its state.

#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "storage/base/mutex.h"

namespace rocksdb {
class Cache;
class DB;
struct Options;
class Status;
}  // namespace rocksdb

namespace embank {

// The block cache that all of a process's databases share. Indexes and filters count against it.
class BlockCache {
 public:
  explicit BlockCache(uint64_t capacity_bytes);

  uint64_t used_bytes() const;

 private:
  friend class LocalDb;
  std::shared_ptr<rocksdb::Cache> cache_;
};

class BackgroundPause;
class CompactionWatch;

// The database is a working copy, which its owner can build again. So a call that meets a damaged
// or missing file is Unavailable, and damage() tells of it from then on.
//
// Thread-safe, except that Write and PinFiles run one at a time.
class LocalDb {
 public:
  // Collects the contents of one file.
  class Batch {
   public:
    // Keys ascend strictly.
    virtual absl::Status Put(absl::string_view key, absl::string_view value) = 0;
    virtual absl::Status Erase(absl::string_view key) = 0;
    // Gives up the keys in [begin, end) that were there before this batch, for a compaction to
    // remove. Until then reads may still find them.
    virtual absl::Status EraseRange(absl::string_view begin, absl::string_view end) = 0;

   protected:
    ~Batch() = default;
  };

  // What the caller of Write knows of its batch.
  struct WriteHints {
    // It has every key that is still needed, so the older files can go without a compaction.
    bool replaces_all = false;
    // Its keys will not be read soon, so its file need not pass through the page cache.
    bool stays_unread = false;
  };

  // One of the immutable files in folder().
  struct TableFile {
    uint64_t bytes = 0;
    // The CRC-32C of the bytes as they were written. Files of format 1 have none.
    std::optional<uint32_t> checksum;
    std::string identity;  // As from IdentityOf. Only PinFiles sets it.
  };
  using TableFiles = std::map<std::string, TableFile>;  // By name.

  // All that is needed to open the database as it is at one moment.
  struct Files {
    TableFiles tables;
    std::map<std::string, std::string> metadata;  // Small files: name and contents. Verified.
    // Keeps the table files in place while it lives, which is not beyond Close.
    std::shared_ptr<void> pin;
  };

  // Opens the database in `folder`, or starts one if there is none. DataLoss: it is damaged, or
  // does not have these table files. If they are many, compactions wait for StartCompacting or the
  // first write, so that they do not slow a recovery down. They also stand still while `pause` is
  // on. A call that waits for one suspends the pause.
  static absl::StatusOr<std::unique_ptr<LocalDb>> Open(std::string folder, const BlockCache& cache,
                                                       const std::set<std::string>& tables = {},
                                                       BackgroundPause* pause = nullptr);

  // Whether one of Files::metadata is undamaged.
  static bool IsIntactMetadata(absl::string_view name, absl::string_view contents);

  // Names a table file's contents, which its file name does not: RocksDB reissues names.
  static absl::StatusOr<std::string> IdentityOf(const std::string& table_path);

  // Reads a whole table file. DataLoss: one of its checksums is wrong.
  static absl::Status VerifyTable(const std::string& table_path);

  // Passes `next` the first key of a table file that has a value. That returns a higher key, and
  // gets the first one from there on, until the file ends.
  using Seeker = absl::FunctionRef<std::string(absl::string_view)>;
  static absl::Status SeekThrough(const std::string& table_path, Seeker next);

  ~LocalDb();

  // Calls `found` with the index and value of each key that exists. Keys ascend and may repeat.
  using Found = absl::FunctionRef<void(size_t index, absl::string_view value)>;
  absl::Status Get(std::span<const absl::string_view> keys, Found found) const;

  // The same, faster for keys that mostly follow each other, and without filling the block cache.
  absl::Status GetRun(std::span<const absl::string_view> keys, Found found) const;

  // Calls `visit` with the first `limit` entries in [begin, end), in order, until it fails.
  absl::Status Scan(
      absl::string_view begin, absl::string_view end, size_t limit,
      absl::FunctionRef<absl::Status(absl::string_view key, absl::string_view value)> visit) const;

  // Adds all that `fill` puts in the batch in one atomic step. After a failure the database
  // holds all of it or none.
  absl::Status Write(absl::FunctionRef<absl::Status(Batch&)> fill, WriteHints hints);
  absl::Status Write(absl::FunctionRef<absl::Status(Batch&)> fill) { return Write(fill, {}); }

  void StartCompacting();

  // Waits, for some seconds at most, while so many files await compaction that reads suffer. After
  // damage it does not wait, since that would only hold up the rebuilding.
  void AwaitCompaction();

  // Rewrites all files without what was erased or overwritten.
  absl::Status Compact();

  // The files as they are now. Writes and compactions go on while they are pinned.
  absl::StatusOr<Files> PinFiles();

  // The table files as they are now. A compaction may remove them at any time.
  TableFiles tables() const;
  uint64_t bytes() const;  // Of all of them.

  // The first damage that a call or a compaction has met, or that was noted; OK if there is none.
  absl::Status damage() const ABSL_LOCKS_EXCLUDED(damage_mu_);
  // Notes damage that was found in the files, and returns the error for the call that met it.
  absl::Status NoteDamage(absl::string_view detail) const ABSL_LOCKS_EXCLUDED(damage_mu_);

  // Changes whenever the set of files does.
  uint64_t version() const;

  // Ends a running Compact and refuses further ones.
  void StopCompacting();

  // Releases the folder. Later calls fail.
  void Close();

  const std::string& folder() const { return folder_; }

 private:
  LocalDb(std::string folder, const BlockCache& cache, BackgroundPause* pause);

  absl::Status Start(rocksdb::Options options, const std::set<std::string>& tables)
      ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Reopen() ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Ingest(const std::string& path, const std::string& checksum,
                      const std::string& checksum_name, bool replaces_all) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status RemoveReplaced(const TableFiles& older) ABSL_SHARED_LOCKS_REQUIRED(mu_);
  absl::StatusOr<Files> ListFiles() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  // These two note the damage that an error stands for.
  absl::Status OfReading(const rocksdb::Status& status) const;
  absl::Status OfWriting(const rocksdb::Status& status) const;
  absl::Status CheckOpen() const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  const std::string folder_;
  BackgroundPause* const pause_;
  const std::unique_ptr<const rocksdb::Options> options_;
  // These four are used by Write alone.
  bool may_write_directly_ = true;
  std::string maybe_removed_;  // The last table file whose removal has failed.
  bool needs_reopening_ = false;
  std::set<std::string> tables_at_closing_;
  std::atomic<int> pins_ = 0;
  std::atomic<bool> defers_compactions_ = false;

  mutable Mutex damage_mu_;
  mutable absl::Status damage_ ABSL_GUARDED_BY(damage_mu_);

  mutable Mutex mu_ ABSL_ACQUIRED_BEFORE(damage_mu_);  // Exclusive only to replace the database.
  // Shared during Compact, and exclusive while replaced files are removed.
  Mutex compaction_mu_ ABSL_ACQUIRED_AFTER(mu_);
  std::shared_ptr<CompactionWatch> watch_ ABSL_GUARDED_BY(mu_);
  std::unique_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
