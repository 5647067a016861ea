// Functions that give the same bits on every machine, unlike those of the C library, which differ
// between versions and processors. They use only IEEE addition, multiplication and division, in a
// fixed order, and the build forbids fused multiply-add. Journals are replayed through them, so
// their results must never change.

#pragma once

#include <bit>
#include <cfenv>
#include <cstdint>
#include <limits>
#include <numbers>

namespace embank {

// While this object exists, the calling thread rounds to nearest and does not flush denormals.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  StandardArithmetic(const StandardArithmetic&) = delete;
  StandardArithmetic& operator=(const StandardArithmetic&) = delete;
  ~StandardArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

// ln(m) for m between sqrt(1/2) and sqrt(2), from kTerms terms of 2*atanh((m-1)/(m+1)).
template <int kTerms, typename Real>
Real LogNearOne(Real m) {
  const Real s = (m - 1) / (m + 1);
  Real sum = 0;
#pragma GCC unroll 16
  for (int k = kTerms - 1; k >= 0; --k)
    sum = sum * (s * s) + Real{2} / static_cast<Real>(2 * k + 1);
  return s * sum;
}

// ln(x) for a positive, normal x. Free of branches, so that loops over it are vectorized.
inline float ExactLog(float x) {
  constexpr int32_t kSqrtHalf = 0x3f3504f3;
  const int32_t exponent = (std::bit_cast<int32_t>(x) - kSqrtHalf) >> 23;
  const auto m = std::bit_cast<float>(std::bit_cast<int32_t>(x) - exponent * (1 << 23));
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> + LogNearOne<5>(m);
}

// The same in double.
inline double ExactLog(double x) {
  constexpr int64_t kSqrtHalf = 0x3fe6a09e667f3bcd;
  const int64_t exponent = (std::bit_cast<int64_t>(x) - kSqrtHalf) >> 52;
  const auto m = std::bit_cast<double>(std::bit_cast<int64_t>(x) - exponent * (int64_t{1} << 52));
  return static_cast<double>(exponent) * std::numbers::ln2 + LogNearOne<10>(m);
}

struct SineAndCosine {
  float sine;
  float cosine;
};

// The sine and cosine of 2*pi*turns, for turns in [0, 1). Free of branches, like ExactLog.
inline SineAndCosine ExactSineAndCosine(float turns) {
  const int32_t quadrant = (static_cast<int32_t>(turns * 8) + 1) >> 1;
  const float t = (turns * 4 - static_cast<float>(quadrant)) * (std::numbers::pi_v<float> / 2);
  const float u = t * t;
  const float s =
      t * (1 + u * (-1.0F / 6 + u * (1.0F / 120 + u * (-1.0F / 5040 + u * (1.0F / 362880)))));
  const float c = 1 + u * (-1.0F / 2 + u * (1.0F / 24 + u * (-1.0F / 720 + u * (1.0F / 40320))));
  const auto odd = static_cast<float>(quadrant & 1);
  const auto sign = static_cast<float>(1 - (quadrant & 2));
  return {sign * (s * (1 - odd) + c * odd), sign * (c * (1 - odd) - s * odd)};
}

// x to the power n, for n >= 0, by repeated squaring.
inline double WholePow(double x, int64_t n) {
  double power = 1;
  for (; n > 0; n /= 2, x *= x) {
    if (n % 2 == 1) power *= x;
  }
  return power;
}

// x to the power y, for x >= 0 and a finite y > 0. Computed in double precision and rounded once.
inline float ExactPow(float x, float y) {
  if (x == 0 || x > std::numeric_limits<float>::max()) return x;
  constexpr int64_t kSqrtHalf = 0x3fe6a09e667f3bcd;
  const auto bits = std::bit_cast<int64_t>(static_cast<double>(x));
  const int64_t exponent = (bits - kSqrtHalf) >> 52;
  const auto m = std::bit_cast<double>(bits - exponent * (int64_t{1} << 52));
  const double log2 = y * (static_cast<double>(exponent) + LogNearOne<8>(m) * std::numbers::log2e);
  if (log2 >= 128) return std::numeric_limits<float>::infinity();
  if (log2 < -151) return 0;

  const auto whole = static_cast<int64_t>(log2 + (log2 < 0 ? -0.5 : 0.5));
  const double rest = (log2 - static_cast<double>(whole)) * std::numbers::ln2;
  double power = 1;
#pragma GCC unroll 16
  for (int k = 11; k >= 1; --k) power = 1 + power * (rest * (1.0 / k));
  return static_cast<float>(power * std::bit_cast<double>((whole + 1023) << 52));
}

}  // namespace embank
