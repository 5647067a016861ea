// RocksDB as a sorted map on the local disk that is written only by ingesting whole files.
// There is no write-ahead log and the memtable stays empty, so its files are all of its state.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"

namespace rocksdb {
class Cache;
class DB;
struct Options;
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

// Thread-safe, except that Write and WithFiles run one at a time.
class LocalDb {
 public:
  // Collects the contents of one file.
  class Batch {
   public:
    // Keys ascend strictly.
    virtual absl::Status Put(absl::string_view key, absl::string_view value) = 0;
    virtual absl::Status Erase(absl::string_view key) = 0;
    // Erases the keys in [begin, end) that were there before this batch.
    virtual absl::Status EraseRange(absl::string_view begin, absl::string_view end) = 0;

   protected:
    ~Batch() = default;
  };

  // All that is needed to open the database as it is at one moment.
  struct Files {
    std::map<std::string, uint64_t> tables;       // Immutable files in folder(): name and length.
    std::map<std::string, std::string> metadata;  // Small files: name and contents.
  };

  // Opens the database in `folder`, or starts one if there is none.
  static absl::StatusOr<std::unique_ptr<LocalDb>> Open(std::string folder, const BlockCache& cache);

  // Names a table file's contents, which its file name does not: RocksDB reissues names.
  static absl::StatusOr<std::string> IdentityOf(const std::string& table_path);

  // Reads a whole table file. DataLoss: one of its checksums is wrong.
  static absl::Status VerifyTable(const std::string& table_path);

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
  absl::Status Write(absl::FunctionRef<absl::Status(Batch&)> fill);

  // Waits, for some seconds at most, while so many files await compaction that reads suffer.
  void AwaitCompaction() const;

  // Rewrites all files without what was erased or overwritten.
  absl::Status Compact();

  // Calls `use`, and keeps the table files in place until it returns.
  absl::Status WithFiles(absl::FunctionRef<absl::Status(const Files&)> use);

  // The table files as they are now: name and length.
  std::map<std::string, uint64_t> TableSizes() const;

  // Changes whenever the set of files does.
  uint64_t version() const;

  // Ends a running Compact and refuses further ones.
  void StopCompacting();

  // Releases the folder. Later calls fail.
  void Close();

  const std::string& folder() const { return folder_; }

 private:
  LocalDb(std::string folder, const BlockCache& cache);

  absl::Status Start(const rocksdb::Options& options) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Reopen() ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Ingest(const std::string& path) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status CheckOpen() const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  const std::string folder_;
  const std::unique_ptr<const rocksdb::Options> options_;
  bool needs_reopening_ = false;  // Used by Write alone.
  mutable absl::Mutex mu_;        // Exclusive only to replace the database.
  std::unique_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
