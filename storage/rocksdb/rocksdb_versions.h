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

}  // namespace embank
