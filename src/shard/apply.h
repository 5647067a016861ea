// What a change does to rows. A journal is replayed through this, so it must be deterministic.

#pragma once

#include <array>
#include <optional>
#include <vector>

#include "src/shard/change.h"
#include "src/shard/row_cache.h"
#include "src/shard/table_facts.h"

namespace embank {

// One table's cached entries of each kind.
class TableCaches {
 public:
  TableCaches(PagePool& pool, size_t floats_per_row)
      : caches_{RowCache(pool, floats_per_row), RowCache(pool, 0), RowCache(pool, 0)} {}

  RowCache& operator[](RowKind kind) { return caches_[static_cast<size_t>(kind)]; }
  const RowCache& operator[](RowKind kind) const { return caches_[static_cast<size_t>(kind)]; }

 private:
  std::array<RowCache, kRowKinds.size()> caches_;
};

// What can be done for a part before readers are locked out.
struct PreparedPart {
  // For each id, a guess at its cached entry of the part's kind; see RowMap::GuessAll.
  std::vector<Row*> rows;
  // The part's gradients, if they are not its values.
  std::vector<float> gradients;
};

// For PreparedPart::gradients.
std::vector<float> DeriveGradients(const Change::Part& part);

// Applies one part, and returns what to add to the table's facts. The caches hold every entry that
// it can touch: besides its own kind, the candidates of ids without a row, and the evictions of ids
// that may lose theirs.
TableFacts ApplyPart(const Change::Part& part, std::optional<int64_t> step,
                     const PreparedPart& prepared, TableCaches& caches);

}  // namespace embank
