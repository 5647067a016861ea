// What a change does to rows. A journal is replayed through this, so it must be deterministic.

#pragma once

#include <optional>
#include <span>

#include "src/shard/change.h"
#include "src/shard/row_cache.h"

namespace embank {

// What a shard knows of a table besides its rows.
struct TableFacts {
  int64_t rows = 0;
  std::optional<int64_t> step;
  int64_t skipped_steps = 0;

  void Add(const TableFacts& other);
};

// Applies one part to its table's cache, and returns what to add to the table's facts. `rows`
// has the cached row of each id, or null if the id had no row before the change.
TableFacts ApplyPart(const Change::Part& part, std::optional<int64_t> step,
                     std::span<Row* const> rows, RowCache& cache);

}  // namespace embank
