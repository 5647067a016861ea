// Random choices, all drawn from the simulation's seed.

#pragma once

#include <cmath>
#include <cstdint>

#include "absl/time/time.h"
#include "storage/base/random.h"

namespace embank::sim {

// From 0 up to, but not including, 1.
inline double Fraction() { return std::ldexp(static_cast<double>(RandomBits() >> 11), -53); }

inline bool Chance(double probability) { return probability > 0 && Fraction() < probability; }

// Both ends are included.
inline int Between(int least, int most) {
  return least + static_cast<int>(RandomBits() % (most - least + 1));
}

// Each order of magnitude is as likely as the next, so that short times are not rare.
inline absl::Duration Between(absl::Duration least, absl::Duration most) {
  return least * std::pow(absl::FDivDuration(most, least), Fraction());
}

// The container is not empty.
template <typename Container>
auto OneOf(const Container& choices) {
  return *std::next(std::begin(choices), RandomBits() % std::size(choices));
}

}  // namespace embank::sim
