// A sample of the table that is trained in this process too, to check a contender's results.

#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "bench/contender.h"

namespace embank::bench {

class Witness {
 public:
  explicit Witness(const Table& table);

  // Follows an update of distinct ids, in which each gradient is for `bag` ids.
  void Train(std::span<const int64_t> ids, std::span<const float> gradients, size_t bag = 1);

  // These compare bit for bit.
  absl::Status Check(std::span<const int64_t> ids, std::span<const float> rows) const;
  absl::Status CheckAll(Contender& contender) const;

 private:
  const Table& table_;
  std::map<int64_t, std::vector<float>> rows_;
};

}  // namespace embank::bench
