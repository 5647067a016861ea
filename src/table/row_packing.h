// How a row's values are kept in the cache and in files. A packed row is its weights, padded to
// whole words of four bytes, and then its slots as float32.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace embank {

// The values are those of v1::TableDefinition::Storage.
enum class Precision : uint8_t { kFloat32, kBfloat16, kFloat16 };

// The largest weight that a precision holds.
float LargestWeight(Precision precision);

// Every vector width gives the same bits, and a released rounding never changes, because journals
// are replayed through it. A `row` is the weights alone, or the weights and all slots. Thread-safe.
class RowPacking {
 public:
  RowPacking(Precision precision, size_t dim, size_t floats_per_row);

  Precision precision() const { return precision_; }
  // Whether a packed row is its floats as they are.
  bool is_plain() const { return precision_ == Precision::kFloat32; }
  // Of the first `floats` values of a row, when packed.
  size_t WordsFor(size_t floats) const { return floats == 0 ? 0 : weight_words_ + floats - dim_; }
  size_t words() const { return WordsFor(floats_per_row_); }

  void Unpack(const void* packed, std::span<float> row) const;

  // Rounds each weight to the nearest that can be kept. All must be in range.
  void RoundToNearest(std::span<float> weights) const;
  // The index of the first weight that is out of range.
  std::optional<size_t> FindTooLarge(std::span<const float> weights) const;

  // Packs a whole row. A weight that lies between two that can be kept becomes either of them, so
  // that on average it stays the same. The choice is a function of `seed`, the column and the
  // weight. False: a weight is out of range, and `packed` has arbitrary contents.
  bool Pack(std::span<const float> row, uint64_t seed, void* packed) const;

 private:
  using Widener = void (*)(const void*, size_t, float*);
  using Narrower = bool (*)(const float*, size_t, uint32_t, void*);

  Precision precision_;
  size_t dim_;
  size_t floats_per_row_;
  size_t weight_words_;
  Widener widen_;
  Narrower narrow_;
};

}  // namespace embank
