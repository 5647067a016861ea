#include "src/table/row_packing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "src/table/partition.h"
#include "src/table/quantization.h"

// Highway compiles what follows once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/table/row_packing.cc"
#include <hwy/foreach_target.h>
//
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embank::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr uint32_t kMagnitudeMask = 0x7fffffff;
// A float16 has 13 fewer bits of fraction than a float32, and an exponent biased by 112 less.
constexpr int kFractionShift = 13;
constexpr uint32_t kExponentShift = 112 << 23;
// With this added, a float16's denormals are as far apart as its smallest normal numbers.
constexpr float kLeastNormal = 0x1p-14F;

template <Precision kPrecision, class D>
HWY_INLINE void WidenColumns(D d, const uint16_t* HWY_RESTRICT halves, size_t dim, size_t& column,
                             float* HWY_RESTRICT weights) {
  const hn::RebindToUnsigned<D> words;
  for (; column + hn::Lanes(d) <= dim; column += hn::Lanes(d)) {
    const auto half = hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint16_t, D>(), halves + column));
    auto weight = hn::BitCast(d, hn::ShiftLeft<16>(half));
    if constexpr (kPrecision == Precision::kFloat16) {
      const auto bits =
          hn::Add(hn::ShiftLeft<kFractionShift>(hn::And(half, hn::Set(words, 0x7fff))),
                  hn::Set(words, kExponentShift));
      const auto normal = hn::BitCast(d, bits);
      const auto least = hn::Set(d, kLeastNormal);
      const auto denormal = hn::Sub(hn::Add(normal, normal), least);
      weight = hn::CopySignToAbs(hn::IfThenElse(hn::Lt(normal, least), denormal, normal), weight);
    }
    hn::StoreU(weight, d, weights + column);
  }
}

template <Precision kPrecision>
void WidenRow(const void* packed, size_t dim, float* weights) {
  const auto* halves = static_cast<const uint16_t*>(packed);
  size_t column = 0;
  WidenColumns<kPrecision>(hn::ScalableTag<float>(), halves, dim, column, weights);
  WidenColumns<kPrecision>(hn::CappedTag<float, 1>(), halves, dim, column, weights);
}

// Random bits in the high half of each lane.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V Noise(D words, uint32_t seed, size_t column, V bits) {
  const V columns = hn::Iota(words, static_cast<uint32_t>(column));
  V hash =
      hn::Xor(hn::Add(hn::Set(words, seed), hn::Mul(columns, hn::Set(words, 0x9e3779b9))), bits);
  hash = hn::Mul(hn::Xor(hash, hn::ShiftRight<16>(hash)), hn::Set(words, 0x85ebca6b));
  return hn::Mul(hn::Xor(hash, hn::ShiftRight<13>(hash)), hn::Set(words, 0xc2b2ae35));
}

// Adds noise to the bits that are about to be cut off, so a magnitude is rounded up with the
// probability that those bits stand for.
template <Precision kPrecision, class D>
HWY_INLINE bool NarrowColumns(D d, const float* HWY_RESTRICT weights, size_t dim, uint32_t seed,
                              size_t& column, uint16_t* HWY_RESTRICT halves) {
  const hn::RebindToUnsigned<D> words;
  const hn::Rebind<uint16_t, D> narrow;
  auto largest = hn::Zero(d);
  for (; column + hn::Lanes(d) <= dim; column += hn::Lanes(d)) {
    const auto weight = hn::LoadU(d, weights + column);
    const auto magnitude = hn::Abs(weight);
    largest = hn::Max(largest, magnitude);
    const auto bits = hn::BitCast(words, weight);
    const auto noise = Noise(words, seed, column, bits);
    auto half = hn::ShiftRight<16>(hn::Add(bits, hn::ShiftRight<16>(noise)));
    if constexpr (kPrecision == Precision::kFloat16) {
      const auto least = hn::Set(d, kLeastNormal);
      const auto is_denormal = hn::Lt(magnitude, least);
      const auto lifted = hn::Add(magnitude, hn::IfThenElseZero(is_denormal, least));
      const auto bias = hn::IfThenElse(is_denormal, least, hn::Set(d, kLeastNormal / 2));
      const auto noisy =
          hn::Add(hn::BitCast(words, lifted), hn::ShiftRight<32 - kFractionShift>(noise));
      half = hn::Or(hn::ShiftRight<kFractionShift>(hn::Sub(noisy, hn::BitCast(words, bias))),
                    hn::ShiftRight<16>(hn::AndNot(hn::Set(words, kMagnitudeMask), bits)));
    }
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(hn::RebindToSigned<D>(), half)), narrow,
               halves + column);
  }
  return hn::AllFalse(d, hn::Gt(largest, hn::Set(d, LargestWeight(kPrecision))));
}

template <Precision kPrecision>
bool NarrowRow(const float* weights, size_t dim, uint32_t seed, void* packed) {
  auto* halves = static_cast<uint16_t*>(packed);
  size_t column = 0;
  return NarrowColumns<kPrecision>(hn::ScalableTag<float>(), weights, dim, seed, column, halves) &&
         NarrowColumns<kPrecision>(hn::CappedTag<float, 1>(), weights, dim, seed, column, halves);
}

decltype(&WidenRow<Precision::kFloat16>) WidenerFor(Precision precision) {
  return precision == Precision::kFloat16 ? &WidenRow<Precision::kFloat16>
                                          : &WidenRow<Precision::kBfloat16>;
}

decltype(&NarrowRow<Precision::kFloat16>) NarrowerFor(Precision precision) {
  return precision == Precision::kFloat16 ? &NarrowRow<Precision::kFloat16>
                                          : &NarrowRow<Precision::kBfloat16>;
}

}  // namespace embank::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank {

HWY_EXPORT(WidenerFor);
HWY_EXPORT(NarrowerFor);

float LargestWeight(Precision precision) {
  if (precision == Precision::kFloat32) return std::numeric_limits<float>::max();
  return precision == Precision::kFloat16 ? 65504 : 0x1.fep127F;
}

RowPacking::RowPacking(Precision precision, size_t dim, size_t floats_per_row)
    : precision_(precision),
      dim_(dim),
      floats_per_row_(floats_per_row),
      weight_words_(is_plain() ? dim : (dim + 1) / 2),
      widen_(HWY_DYNAMIC_DISPATCH(WidenerFor)(precision)),
      narrow_(HWY_DYNAMIC_DISPATCH(NarrowerFor)(precision)) {}

void RowPacking::Unpack(const void* packed, std::span<float> row) const {
  if (is_plain()) {
    std::memcpy(row.data(), packed, row.size_bytes());
    return;
  }
  widen_(packed, dim_, row.data());
  if (row.size() == dim_) return;
  std::memcpy(&row[dim_], static_cast<const char*>(packed) + weight_words_ * sizeof(float),
              row.subspan(dim_).size_bytes());
}

void RowPacking::RoundToNearest(std::span<float> weights) const {
  if (is_plain()) return;
  const bool is_float16 = precision_ == Precision::kFloat16;
  std::array<uint16_t, 64> halves{};
  for (size_t first = 0; first < weights.size(); first += halves.size()) {
    const auto some = weights.subspan(first, std::min(halves.size(), weights.size() - first));
    (is_float16 ? ToFloat16 : ToBfloat16)(some, halves);
    widen_(halves.data(), some.size(), some.data());
  }
}

std::optional<size_t> RowPacking::FindTooLarge(std::span<const float> weights) const {
  if (is_plain()) return std::nullopt;
  const auto found = std::ranges::find_if(
      weights, [most = LargestWeight(precision_)](float one) { return std::abs(one) > most; });
  return found == weights.end() ? std::nullopt : std::optional<size_t>(found - weights.begin());
}

bool RowPacking::Pack(std::span<const float> row, uint64_t seed, void* packed) const {
  if (is_plain()) {
    std::memcpy(packed, row.data(), row.size_bytes());
    return true;
  }
  char* const slots = static_cast<char*>(packed) + weight_words_ * sizeof(float);
  if (dim_ % 2 != 0) std::memset(slots - sizeof(uint16_t), 0, sizeof(uint16_t));
  if (row.size() > dim_) std::memcpy(slots, &row[dim_], row.subspan(dim_).size_bytes());
  return narrow_(row.data(), dim_, static_cast<uint32_t>(MixId(static_cast<int64_t>(seed))),
                 packed);
}

}  // namespace embank
#endif  // HWY_ONCE
