// The calls that differ between releases of RocksDB.

#pragma once

#include <rocksdb/db.h>
#include <rocksdb/version.h>
#if ROCKSDB_MAJOR >= 8
#include <rocksdb/advanced_cache.h>
#endif

#include <memory>
#include <string>

namespace embank {

inline rocksdb::Status OpenRocksDb(const rocksdb::Options& options, const std::string& folder,
                                   std::unique_ptr<rocksdb::DB>& db) {
#if ROCKSDB_MAJOR >= 10
  return rocksdb::DB::Open(options, folder, &db);
#else
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = rocksdb::DB::Open(options, folder, &opened);
  db.reset(opened);
  return status;
#endif
}

// Undoes one call, and leaves those of other threads in force.
inline rocksdb::Status UndoDisableFileDeletions(rocksdb::DB& db) {
#if ROCKSDB_MAJOR >= 9
  return db.EnableFileDeletions();
#else
  return db.EnableFileDeletions(/*force=*/false);
#endif
}

// InvalidArgument: the file is gone, or there is an older one. It stays if it is being compacted,
// and in releases that have no such call, where a later compaction removes it.
inline rocksdb::Status RemoveOldestFile([[maybe_unused]] rocksdb::DB& db,
                                        [[maybe_unused]] const std::string& name) {
#if ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR >= 911
  return rocksdb::Status::OK();
#else
  return db.DeleteFile(name);
#endif
}

}  // namespace embank
