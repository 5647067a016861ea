// Cuts calls of any size into messages.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace embank {

// A run of one feature's rows.
struct Piece {
  size_t feature = 0;
  size_t first_row = 0;
  size_t rows = 0;
};

struct FeatureSize {
  size_t rows = 0;
  size_t bytes_per_row = 0;
};

// The pieces of each message, in order. Every feature appears, even an empty one.
std::vector<std::vector<Piece>> PlanMessages(std::span<const FeatureSize> features);

}  // namespace embank
