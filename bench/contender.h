// Something that holds the benchmark's table.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "src/table/table.h"

namespace embank::bench {

class Contender {
 public:
  virtual ~Contender() = default;

  virtual absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) = 0;
  // The ids are distinct.
  virtual absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) = 0;

  // How many shards have taken a snapshot since the last call, and of how many; or nothing.
  virtual absl::StatusOr<std::string> Remark() { return ""; }
};

// One that also sums bags of ids.
class PoolingContender : public Contender {
 public:
  virtual absl::Status LookupBags(std::span<const int64_t> ids, std::span<const int64_t> offsets,
                                  std::span<float> sums) = 0;
  virtual absl::Status UpdateBags(std::span<const int64_t> ids, std::span<const int64_t> offsets,
                                  std::span<const float> gradients) = 0;
};

// Each stores every row of `table`, a fixed vocabulary, under `folder`, and may use 2 GiB.

// A server process in its default settings, through gRPC and the C++ client.
absl::StatusOr<std::unique_ptr<PoolingContender>> NewEmbank(const Table& table,
                                                            const std::string& folder);

// RocksDB in this process: batched MultiGet; and read, step, WriteBatch with the write-ahead log.
absl::StatusOr<std::unique_ptr<Contender>> NewPlainRocksDb(const Table& table,
                                                           const std::string& folder);

}  // namespace embank::bench
