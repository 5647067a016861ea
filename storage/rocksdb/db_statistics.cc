#include "storage/rocksdb/db_statistics.h"

#include <rocksdb/statistics.h>

namespace embank {

std::shared_ptr<rocksdb::Statistics> DbStatistics::Collector() {
  // Never destroyed: RocksDB's threads may count while the process exits.
  static auto* const collector = [] {
    auto* made = new std::shared_ptr(rocksdb::CreateDBStatistics());
    (*made)->set_stats_level(rocksdb::StatsLevel::kExceptHistogramOrTimers);
    return made;
  }();
  return *collector;
}

DbStatistics DbStatistics::Read() {
  const auto count = [collector = Collector()](rocksdb::Tickers ticker) {
    return collector->getTickerCount(ticker);
  };
  return {
      .data = {count(rocksdb::BLOCK_CACHE_DATA_HIT), count(rocksdb::BLOCK_CACHE_DATA_MISS)},
      .index = {count(rocksdb::BLOCK_CACHE_INDEX_HIT), count(rocksdb::BLOCK_CACHE_INDEX_MISS)},
      .filter = {count(rocksdb::BLOCK_CACHE_FILTER_HIT), count(rocksdb::BLOCK_CACHE_FILTER_MISS)},
      .keys_read = count(rocksdb::NUMBER_MULTIGET_KEYS_READ),
      .keys_found = count(rocksdb::NUMBER_MULTIGET_KEYS_FOUND),
      .filter_skips = count(rocksdb::BLOOM_FILTER_USEFUL),
      .file_read_bytes =
          count(rocksdb::LAST_LEVEL_READ_BYTES) + count(rocksdb::NON_LAST_LEVEL_READ_BYTES),
      .compaction_read_bytes = count(rocksdb::COMPACT_READ_BYTES),
      .compaction_written_bytes = count(rocksdb::COMPACT_WRITE_BYTES)};
}

}  // namespace embank
