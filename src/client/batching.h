// Cuts calls of any size into messages.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "storage/base/bytes.h"

namespace embank {

// Consecutive rows of one feature.
struct Piece {
  size_t feature = 0;
  size_t first_row = 0;
  size_t rows = 0;
};

template <typename T>
std::span<T> RunOf(std::span<T> values, const Piece& piece, size_t per_row = 1) {
  return values.subspan(piece.first_row * per_row, piece.rows * per_row);
}

template <typename T>
std::string BytesOf(std::span<const T> values, const Piece& piece, size_t per_row = 1) {
  return std::string(AsBytes(RunOf(values, piece, per_row)));
}

struct FeatureSize {
  size_t rows = 0;
  size_t bytes_per_row = 0;
  std::span<const int64_t> offsets;  // If there are any, each row is a bag.
};

// The pieces of each message, in order. Every feature appears, even an empty one. A bag is never
// cut: a very large one goes alone, and the server says whether it is too large.
std::vector<std::vector<Piece>> PlanMessages(std::span<const FeatureSize> features);

}  // namespace embank
