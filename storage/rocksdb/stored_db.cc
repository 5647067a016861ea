#include "storage/rocksdb/stored_db.h"

#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/version.h>

#include <memory>
#include <vector>

namespace embank {

absl::StatusOr<std::map<std::string, uint64_t>> TableFilesNamedBy(
    const std::map<std::string, std::string>& metadata) {
  const std::unique_ptr<rocksdb::Env> memory(rocksdb::NewMemEnv(rocksdb::Env::Default()));
  rocksdb::Status status = memory->CreateDir("/db");
  for (const auto& [name, contents] : metadata) {
    if (status.ok()) status = rocksdb::WriteStringToFile(memory.get(), contents, "/db/" + name);
  }
  rocksdb::Options options;
  options.env = memory.get();
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  // With these three, RocksDB does without the table files.
  options.paranoid_checks = false;
  options.max_open_files = 20;
  options.skip_stats_update_on_db_open = true;
  std::unique_ptr<rocksdb::DB> db;
#if ROCKSDB_MAJOR >= 10
  if (status.ok()) status = rocksdb::DB::OpenForReadOnly(options, "/db", &db);
#else
  rocksdb::DB* opened = nullptr;
  if (status.ok()) status = rocksdb::DB::OpenForReadOnly(options, "/db", &opened);
  db.reset(opened);
#endif
  if (!status.ok()) return absl::DataLossError("RocksDB: " + status.ToString());
  std::vector<rocksdb::LiveFileMetaData> live;
  db->GetLiveFilesMetaData(&live);
  std::map<std::string, uint64_t> tables;
  for (const rocksdb::LiveFileMetaData& file : live) tables[file.relative_filename] = file.size;
  return tables;
}

}  // namespace embank
