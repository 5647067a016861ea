// Conversions between float32 and narrower numbers, with TensorFlow's rounding. Wherever there are
// two spans, the second is at least as long as the first.

#pragma once

#include <cstdint>
#include <span>

namespace embank {

// These round to the nearest, with ties to even, and overflow to infinity. A NaN stays a NaN.
void ToBfloat16(std::span<const float> values, std::span<uint16_t> bits);
void ToFloat16(std::span<const float> values, std::span<uint16_t> bits);

// These are exact.
void FromBfloat16(std::span<const uint16_t> bits, std::span<float> values);
void FromFloat16(std::span<const uint16_t> bits, std::span<float> values);

// An int8 q stands for scale * (q - zero_point).
struct AffineInt8 {
  float scale = 1;
  int8_t zero_point = 0;
  int8_t min = -128;
  int8_t max = 127;

  // Chooses the smallest scale that represents each of the finite `values` to within half a step.
  // Zero is represented exactly.
  static AffineInt8 Fit(std::span<const float> values);

  // Rounds as TensorFlow's UniformQuantize does: ties round up, and values out of range are clamped
  // to `min` or `max`. No value may be NaN.
  void Quantize(std::span<const float> values, std::span<int8_t> quantized) const;
  void Dequantize(std::span<const int8_t> quantized, std::span<float> values) const;
};

// The TPU's simulated quantization: `buckets` evenly spaced values from `lower` to `upper`.
struct Grid {
  float lower = 0;
  float upper = 1;
  int32_t buckets = 2;

  float spacing() const { return (upper - lower) / static_cast<float>(buckets - 1); }

  // Replaces each value by the nearest on the grid, or at a tie by the higher.
  void Round(std::span<float> values) const;
};

}  // namespace embank
