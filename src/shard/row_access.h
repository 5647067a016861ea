// The ways in which callers read a shard's rows.

#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "src/shard/row.h"
#include "src/shard/transaction.h"
#include "src/table/table.h"

namespace embank {

// Has lookups show an update that is prepared and not committed yet. Thread-safe.
struct Inclusion {
  RequestId request;
  std::atomic<bool> is_lacking = false;  // Set by a read that does not show it.
};

// Rows to read, and where to put them. An id that has no row yields its initial values.
struct RowRead {
  enum class Kind : uint8_t {
    kLookup,    // Weights only. Counts as a use, and brings rows into the cache.
    kPrefetch,  // Brings rows into the cache like kLookup, but returns nothing.
    kBulk,      // Weights and slots. Leaves the cache as it is.
  };
  Kind kind = Kind::kLookup;
  std::span<const int64_t> ids;
  std::span<const uint32_t> places;  // For each id, its index in `out`, `found` and `counts`.
  std::span<float> out;
  std::span<uint8_t> found;        // Optional. Zeroed for an id with no row.
  std::span<uint32_t> counts;      // Optional. Set for an id with a row.
  bool is_dense = false;           // Few other rows lie between these, so a scan finds them faster.
  Inclusion* including = nullptr;  // Optional, for kLookup. Only this server's shards heed it.

  size_t FloatsPerRow(const Table& table) const {
    if (kind == Kind::kPrefetch) return 0;
    return kind == Kind::kLookup ? table.dim() : table.floats_per_row();
  }
};

// A range of a table's entries to list, in order of id.
struct RowScan {
  RowKind kind = RowKind::kRow;
  int64_t first = std::numeric_limits<int64_t>::min();
  size_t limit = 0;  // How many to look at, at most.
  // If set, it lists the ids whose rows were written or evicted after this version, and nothing
  // else about them. OutOfRange: evictions since then are forgotten.
  std::optional<uint64_t> changed_after;
};

// What a RowScan finds.
struct ScannedRows {
  struct Entry {
    int64_t id = 0;
    int64_t last_step = 0;
    int64_t count = 0;
    uint64_t version : 63 = 0;
    uint64_t is_late : 1 = 0;
  };
  std::vector<Entry> entries;
  int64_t last = std::numeric_limits<int64_t>::max();  // The list is complete up to this id.

  bool is_final() const { return last == std::numeric_limits<int64_t>::max(); }
};

// Where a table stands in one shard. stored::TableState describes the versions.
struct ShardVersion {
  uint64_t epoch = 0;  // Versions that were not on the disk may be given out again in the next.
  uint64_t version = 0;
  uint64_t restored_version = 0;
};

}  // namespace embank
