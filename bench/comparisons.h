// What embank_bench measures. docs/performance.md has the method.

#pragma once

#include <algorithm>
#include <vector>

#include "src/table/table.h"

namespace embank::bench {

inline constexpr int64_t kRows = 2'000'000;
inline constexpr size_t kDim = 64;
inline constexpr int kRounds = 3;

// Each prints its figures for `table`, which has kRows rows of width kDim.
absl::Status CompareWithRocksDb(const Table& table);
absl::Status CompareBagsWithIds(const Table& table);

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace embank::bench
