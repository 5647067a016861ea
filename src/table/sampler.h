// Draws ids with replacement, in proportion to their counts raised to a power, in one pass.

#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "absl/numeric/int128.h"

namespace embank {

// Each id has its own Poisson process, which is seeded by the id and whose rate is the id's weight.
// The first n arrivals among all the processes are n independent draws. The result therefore does
// not depend on the order in which ids are offered, and samplers of separate shards can be merged.
class Sampler {
 public:
  static constexpr float kMaxPower = 2;

  struct Settings {
    size_t draws = 0;
    float power = 1;  // From 0 to kMaxPower.
    uint64_t seed = 0;
  };
  struct Draw {
    double time = 0;
    int64_t id = 0;
    double weight = 0;

    auto operator<=>(const Draw&) const = default;
  };
  struct Result {
    std::vector<Draw> draws;  // In order of time. Empty if every count was zero.
    // The sum of all weights in fixed point, so that it is exact whatever the order of summing.
    absl::uint128 total = 0;

    double ProbabilityOf(const Draw& draw) const;
  };

  explicit Sampler(Settings settings) : settings_(settings) {}

  // Each id must be offered only once. An id with a count of zero is never drawn.
  void Offer(int64_t id, uint32_t count);
  // Merges in the result of a sampler that was offered different ids.
  void Merge(const Result& other);

  Result Finish() &&;

 private:
  // Returns false if the draw is too late to be among the first Settings::draws.
  bool Keep(const Draw& draw);

  Settings settings_;
  Result result_;  // Its draws are a heap, with the latest on top.
};

}  // namespace embank
