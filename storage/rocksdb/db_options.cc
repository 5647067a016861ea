#include "storage/rocksdb/db_options.h"

#include <rocksdb/compaction_filter.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "storage/base/background_pause.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/thread.h"
#include "storage/rocksdb/db_checks.h"
#include "storage/rocksdb/db_env.h"
#include "storage/rocksdb/db_statistics.h"

namespace embank {
namespace {

// The kernel takes this much in a small part of a lookup's time, and from the processor's cache.
constexpr size_t kWriteBufferBytes = 128 * kKiB;
constexpr size_t kDirectWriteBytes = kMiB;
constexpr uint32_t kKeysPerPauseCheck = 256;
constexpr absl::Duration kPausePoll = absl::Milliseconds(10);

rocksdb::Env* simulated_env = nullptr;

// Sends RocksDB's errors to our log. A log file of its own would fail on a full disk.
class ErrorLog final : public rocksdb::Logger {
 public:
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(rocksdb::InfoLogLevel level, const char* format, va_list arguments) override {
    if (level != rocksdb::ERROR_LEVEL && level != rocksdb::FATAL_LEVEL) return;
    std::array<char, 512> text{};
    if (std::vsnprintf(text.data(), text.size(), format, arguments) > 0) {
      LogWarning(absl::StrCat("RocksDB: ", text.data()));
    }
  }
};

// RocksDB can put off the next compaction, but only a filter can hold up one that is running.
class PausingFilter final : public rocksdb::CompactionFilter {
 public:
  explicit PausingFilter(const BackgroundPause& pause) : pause_(pause) {}

  const char* Name() const override { return "EmbankPause"; }

  bool Filter(int /*level*/, const rocksdb::Slice& /*key*/, const rocksdb::Slice& /*value*/,
              std::string* /*new_value*/, bool* /*is_changed*/) const override {
    if (++keys_ % kKeysPerPauseCheck != 0) return false;
    while (pause_.IsOn(Uptime())) Sleep(kPausePoll);
    return false;
  }

 private:
  const BackgroundPause& pause_;
  mutable uint32_t keys_ = 0;  // Each filter is used by one thread.
};

class PausingFilters final : public rocksdb::CompactionFilterFactory {
 public:
  explicit PausingFilters(const BackgroundPause& pause) : pause_(pause) {}

  const char* Name() const override { return "EmbankPauses"; }

  std::unique_ptr<rocksdb::CompactionFilter> CreateCompactionFilter(
      const rocksdb::CompactionFilter::Context& /*context*/) override {
    return std::make_unique<PausingFilter>(pause_);
  }

 private:
  const BackgroundPause& pause_;
};

}  // namespace

void UseDbEnv(rocksdb::Env* env) { simulated_env = env; }

std::unique_ptr<rocksdb::Options> MakeOptions(const std::shared_ptr<rocksdb::Cache>& cache,
                                              const BackgroundPause* pause) {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;  // The newest that RocksDB 7.8 reads.
  table.block_cache = cache;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Indexes and filters grow with the table, so they are paged through the cache in small parts.
  table.cache_index_and_filter_blocks = true;
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.index_block_restart_interval = 16;  // Entries in between are stored as differences.

  auto options = std::make_unique<rocksdb::Options>();
  options->env = simulated_env != nullptr ? simulated_env : DbEnv();
  options->create_if_missing = true;
  options->table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options->compression = rocksdb::kNoCompression;  // Floats hardly compress.
  // Every written file spans the whole key range, which levelled compaction would rewrite.
  options->compaction_style = rocksdb::kCompactionStyleUniversal;
  options->level0_file_num_compaction_trigger = kRunsToCompact;
  options->ttl = options->periodic_compaction_seconds = 0;  // A file's age is no reason.
  options->compaction_readahead_size = 256 * kKiB;
  // A compaction that wrote its file in one burst would hold up every sync on the disk meanwhile.
  options->bytes_per_sync = kMiB;
  options->strict_bytes_per_sync = true;
  // A simulated compaction takes no time, and cannot wait.
  if (pause != nullptr && simulated_env == nullptr)
    options->compaction_filter_factory = std::make_shared<PausingFilters>(*pause);
  options->max_background_compactions = static_cast<int>(std::max<size_t>(1, CoreCount() / 4));
  // The memtable is unused, but its size is the free space that recovery from ENOSPC waits for.
  options->write_buffer_size = kMiB;
  options->max_manifest_file_size = 256 * kKiB;  // Every snapshot holds a copy.
  options->advise_random_on_open = false;        // Lets the kernel read ahead of a retrieve.
  options->allow_fallocate = false;
  options->max_file_opening_threads = 1;
  options->file_checksum_gen_factory = NewFileChecksummer();
  options->statistics = DbStatistics::Collector();
  options->stats_dump_period_sec = 0;
  options->stats_persist_period_sec = 0;
  options->info_log = std::make_shared<ErrorLog>();
  return options;
}

rocksdb::Options UncachedOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

std::unique_ptr<rocksdb::SstFileWriter> NewFileWriter(const rocksdb::Options& options,
                                                      bool direct) {
  rocksdb::EnvOptions file_options;
  file_options.use_direct_writes = direct;
  file_options.use_mmap_writes = false;
  file_options.writable_file_max_buffer_size = direct ? kDirectWriteBytes : kWriteBufferBytes;
  return std::make_unique<rocksdb::SstFileWriter>(file_options, options, nullptr,
                                                  /*invalidate_page_cache=*/false);
}

rocksdb::ReadOptions ReadingOptions(bool fill_cache) {
  rocksdb::ReadOptions options;
  options.fill_cache = fill_cache;
  // While they look for erased ranges, the iterators of RocksDB 7.8 pass over a file whose first
  // block is damaged, and report no error.
  options.ignore_range_deletions = true;
  return options;
}

}  // namespace embank
