// The contenders of the benchmark that are called from C++.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "src/table/table.h"

namespace embank::bench {

// What all of them store at first, and what every update sends. bench/workloads.py has the same.
inline float InitialWeight(int64_t id, size_t column) {
  return static_cast<float>((id * 31 + column * 17) % 1024) / 1024 - 0.5F;
}
inline float Gradient(size_t column) { return static_cast<float>(column % 7 + 1) / 64; }

// The weights and slots that a row has at first.
inline void Initialize(const Table& table, int64_t id, std::span<float> row) {
  for (size_t column = 0; column < table.dim(); ++column) row[column] = InitialWeight(id, column);
  InitializeSlots(table.rule(), table.dim(), row.data());
}

// The ids of a call are distinct.
class Contender {
 public:
  virtual ~Contender() = default;

  virtual absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) = 0;
  virtual absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) = 0;
};
using ContenderOr = absl::StatusOr<std::unique_ptr<Contender>>;

// A client of a server that has the table already. With a `bag` above one, each vector is for that
// many ids.
ContenderOr NewEmbank(const Table& table, const std::string& address, size_t bag);

// Batched MultiGet; and read, step, WriteBatch with the write-ahead log.
ContenderOr NewPlainRocksDb(const Table& table, const std::string& folder, uint64_t memory_bytes);

// A hash map into a slab on huge pages, in this process, with nothing durable.
ContenderOr NewBareSlab(const Table& table);

// Sends the same bytes over TCP on loopback to a thread that does no work.
ContenderOr NewBareSocket(const Table& table);

}  // namespace embank::bench
