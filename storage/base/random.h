// Chance, as the engine sees it. See simulation.h for why nothing else may draw a number.
#pragma once

#include <cstdint>
#include <limits>

namespace embank {

// A number that no other call is likely to yield, on any machine. It is not fit to be a secret.
uint64_t RandomBits();

// RandomBits for the standard algorithms, as in std::ranges::shuffle(files, RandomBitGenerator()).
struct RandomBitGenerator {
  using result_type = uint64_t;
  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return std::numeric_limits<uint64_t>::max(); }
  uint64_t operator()() const { return RandomBits(); }
};

}  // namespace embank
