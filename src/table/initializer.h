// The weights of rows that were never written.

#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace embank {

// A pure function of the seed and the id. Row `id` holds elements id*dim to id*dim + dim - 1 of
// TensorFlow's stateless Philox stream, with the id read as unsigned. Thread-safe.
class Initializer {
 public:
  enum class Distribution : uint8_t { kConstant, kUniform, kNormal, kTruncatedNormal };

  // A weight is offset + scale * (a draw from the standard form of the distribution).
  Initializer(Distribution distribution, float offset, float scale, std::array<uint64_t, 2> seed);

  // The row's width is that of `weights`.
  void Fill(int64_t id, std::span<float> weights) const;

 private:
  __extension__ using Index = unsigned __int128;

  // Writes the four uniform numbers of one block of the stream.
  void DrawBlock(Index block, float* uniform) const;
  // Writes the standard draws of the groups of four elements that start at `first_group`.
  void DrawGroups(Index first_group, std::span<float> draws) const;

  Distribution distribution_;
  float offset_;
  float scale_;
  std::array<uint32_t, 2> key_{};
  uint64_t counter_high_ = 0;
};

}  // namespace embank
