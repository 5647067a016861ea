// How Embank sets RocksDB up.

#pragma once

#include <rocksdb/options.h>
#include <rocksdb/sst_file_writer.h>

#include <memory>

namespace embank {

class BackgroundPause;

// RocksDB compacts once it has this many sorted runs.
inline constexpr int kRunsToCompact = 5;

// For the simulator: the environment of the databases that are opened from now on, which decides
// when their background work runs. It wraps DbEnv, and is never destroyed.
void UseDbEnv(rocksdb::Env* env);

// Compactions stand still while `pause` is on.
std::unique_ptr<rocksdb::Options> MakeOptions(const std::shared_ptr<rocksdb::Cache>& cache,
                                              const BackgroundPause* pause = nullptr);
// For reading a table file's properties.
rocksdb::Options UncachedOptions();
rocksdb::ReadOptions ReadingOptions(bool fill_cache);

// A `direct` one bypasses the page cache, which halves the processor time of a snapshot.
std::unique_ptr<rocksdb::SstFileWriter> NewFileWriter(const rocksdb::Options& options, bool direct);

}  // namespace embank
