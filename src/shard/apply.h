// Applies a change to cached rows. Journals are replayed through this, so it must be deterministic.

#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "src/shard/change.h"
#include "src/shard/row_cache.h"
#include "src/shard/table_facts.h"

namespace embank {

// One table's caches, one for each RowKind.
class TableCaches {
 public:
  TableCaches(PagePool& pool, size_t words_per_row)
      : caches_{RowCache(pool, words_per_row), RowCache(pool, 0), RowCache(pool, 0)} {}

  RowCache& operator[](RowKind kind) { return caches_[static_cast<size_t>(kind)]; }
  const RowCache& operator[](RowKind kind) const { return caches_[static_cast<size_t>(kind)]; }

 private:
  std::array<RowCache, kRowKinds.size()> caches_;
};

// The work on a Change::Part that can be done before the row lock is taken exclusively.
struct PreparedPart {
  // For each id, a guess at its cached entry of the part's kind; see RowMap::GuessAll.
  std::vector<Row*> rows;
  // The part's gradients if they had to be computed. Empty if Change::Part::values holds them.
  std::vector<float> gradients;
};

// Computes PreparedPart::gradients from the part's terms and divisor.
std::vector<float> DeriveGradients(const Change::Part& part);

// The steps that a part takes for these ids.
Change::Part StepsFor(std::span<const int64_t> ids, const Change::Part& part);

// Applies one part, and returns what to add to the table's facts. The caches must already hold
// every existing entry that the part can touch: the entries of the part's own kind, the candidates
// of ids without a row, and the tombstones (RowKind::kEviction) of ids that may be evicted.
// `before` has the table's facts so far. If they say that it has readers, the ids whose rows are
// written or evicted are added to `changed`.
TableFacts ApplyPart(const Change& change, const Change::Part& part, const TableFacts& before,
                     const PreparedPart& prepared, TableCaches& caches,
                     std::vector<int64_t>& changed);

}  // namespace embank
