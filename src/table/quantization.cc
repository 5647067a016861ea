#include "src/table/quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace embank {
namespace {

constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinity = 0x7f800000;

// A float16 has 13 fewer bits of fraction than a float32, and an exponent biased by 112 less.
constexpr int kHalfShift = 13;
constexpr uint32_t kHalfRebias = 112 << 23;
constexpr uint32_t kHalfSmallestNormal = 0x0400;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNan = 0x7e00;

uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

// Drops the low `count` bits, rounding to the nearest with ties to even.
uint32_t ShiftRounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

uint16_t Bfloat16Of(float value) {
  const uint32_t bits = BitsOf(value);
  return (bits & ~kSign) > kInfinity ? bits >> 16 | 0x40 : ShiftRounding(bits, 16);
}

uint16_t Float16Of(float value) {
  const uint32_t magnitude = BitsOf(value) & ~kSign;
  // Floats just above 0.5 are as far apart as float16's denormals, so the addition rounds.
  const uint32_t denormal = BitsOf(std::abs(value) + 0.5F) - BitsOf(0.5F);
  const uint32_t normal =
      std::min(ShiftRounding(magnitude - kHalfRebias, kHalfShift), kHalfInfinity);
  const uint32_t number = magnitude < BitsOf(0x1p-14F) ? denormal : normal;
  return (BitsOf(value) & kSign) >> 16 | (magnitude > kInfinity ? kHalfNan : number);
}

float ValueOfFloat16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t denormal = BitsOf(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  const uint32_t normal = (magnitude << kHalfShift) + kHalfRebias;
  const uint32_t number = magnitude < kHalfSmallestNormal ? denormal : normal;
  return std::bit_cast<float>((bits << 16 & kSign) | number |
                              (magnitude >= kHalfInfinity ? kInfinity : 0));
}

// The result must fit in an int32. Unlike std::floor, this vectorizes on every x86-64.
int32_t Floor(float value) {
  const auto whole = static_cast<int32_t>(value);
  return whole - static_cast<int32_t>(static_cast<float>(whole) > value);
}

}  // namespace

void ToBfloat16(std::span<const float> values, std::span<uint16_t> bits) {
  for (size_t i = 0; i < values.size(); ++i) bits[i] = Bfloat16Of(values[i]);
}

void ToFloat16(std::span<const float> values, std::span<uint16_t> bits) {
  for (size_t i = 0; i < values.size(); ++i) bits[i] = Float16Of(values[i]);
}

void FromBfloat16(std::span<const uint16_t> bits, std::span<float> values) {
  for (size_t i = 0; i < bits.size(); ++i)
    values[i] = std::bit_cast<float>(uint32_t{bits[i]} << 16);
}

void FromFloat16(std::span<const uint16_t> bits, std::span<float> values) {
  for (size_t i = 0; i < bits.size(); ++i) values[i] = ValueOfFloat16(bits[i]);
}

AffineInt8 AffineInt8::Fit(std::span<const float> values) {
  float low = 0;
  float high = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (low == high) return {};
  // Quantize multiplies by the reciprocal, which a denormal scale would overflow.
  const float scale = std::max(static_cast<float>((double{high} - double{low}) / 255),
                               std::numeric_limits<float>::min());
  return {.scale = scale, .zero_point = static_cast<int8_t>(Floor(0.5F - low / scale) - 128)};
}

void AffineInt8::Quantize(std::span<const float> values, std::span<int8_t> quantized) const {
  const float inverse = 1 / scale;
  const auto lowest = static_cast<float>(min - zero_point);
  const auto highest = static_cast<float>(max - zero_point);
  // Copied, or the compiler would have to assume that each byte stored below may change
  // `zero_point`.
  const int8_t zero = zero_point;
  for (size_t i = 0; i < values.size(); ++i) {
    const float steps = std::clamp(values[i] * inverse + 0.5F, lowest, highest);
    quantized[i] = static_cast<int8_t>(Floor(steps) + zero);
  }
}

void AffineInt8::Dequantize(std::span<const int8_t> quantized, std::span<float> values) const {
  for (size_t i = 0; i < quantized.size(); ++i) {
    values[i] = scale * static_cast<float>(quantized[i] - zero_point);
  }
}

void Grid::Round(std::span<float> values) const {
  const float step = spacing();
  for (float& value : values) {
    value = lower + step * std::floor((std::clamp(value, lower, upper) - lower) / step + 0.5F);
  }
}

}  // namespace embank
