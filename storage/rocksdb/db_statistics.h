// RocksDB's own counters, summed over all of the process's databases since it started.

#pragma once

#include <cstdint>
#include <memory>

namespace rocksdb {
class Statistics;
}  // namespace rocksdb

namespace embank {

struct DbStatistics {
  // Searches of the block cache for one kind of block.
  struct Blocks {
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  // What every database counts into. It keeps no timers or histograms, which would slow reads.
  static std::shared_ptr<rocksdb::Statistics> Collector();

  // Thread-safe, and waits for no database.
  static DbStatistics Read();

  Blocks data;
  Blocks index;
  Blocks filter;
  uint64_t keys_read = 0;  // By LocalDb::Get, as are the next two.
  uint64_t keys_found = 0;
  uint64_t filter_skips = 0;  // Times that a file's filter has ruled a key out.
  uint64_t file_read_bytes = 0;
  uint64_t compaction_read_bytes = 0;
  uint64_t compaction_written_bytes = 0;
};

}  // namespace embank
