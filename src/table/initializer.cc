#include "src/table/initializer.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "src/table/exact_math.h"

namespace embank {
namespace {

constexpr size_t kGroup = 4;  // Elements that share a block of the stream.
constexpr size_t kGroupsAtOnce = 32;
constexpr uint64_t kBlocksPerTruncatedGroup = 256;

uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }
uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

philox4x32_ctr_t Philox(uint64_t counter_low, uint64_t counter_high, uint32_t key0, uint32_t key1) {
  const philox4x32_ctr_t counter = {
      {Low(counter_low), High(counter_low), Low(counter_high), High(counter_high)}};
  const philox4x32_key_t key = {{key0, key1}};
  return philox4x32(counter, key);
}

// Box-Muller: turns each pair of uniform numbers into a pair of normal ones.
void MakeNormal(std::span<float> values) {
  for (size_t i = 0; i < values.size() / 2; ++i) {
    // The smallest uniform number above zero is 2^-23, so this replaces zero and nothing else.
    const float uniform = values[2 * i] + (values[2 * i] == 0 ? 1e-7F : 0.0F);
    const float radius = std::sqrt(-2 * ExactLog(uniform));
    const SineAndCosine angle = ExactSineAndCosine(values[2 * i + 1]);
    values[2 * i] = radius * angle.sine;
    values[2 * i + 1] = radius * angle.cosine;
  }
}

bool WithinTwoDeviations(float value) { return std::abs(value) < 2; }

}  // namespace

Initializer::Initializer(Distribution distribution, float offset, float scale,
                         std::array<uint64_t, 2> seed)
    : distribution_(distribution), offset_(offset), scale_(scale) {
  const philox4x32_ctr_t mixed = Philox(seed[0], seed[1], 0x3ec8f720, 0x02461e29);
  key_ = {mixed.v[0], mixed.v[1]};
  counter_high_ = uint64_t{mixed.v[3]} << 32 | mixed.v[2];
}

void Initializer::DrawBlock(Index block, float* uniform) const {
  const philox4x32_ctr_t bits =
      Philox(static_cast<uint64_t>(block), counter_high_ + static_cast<uint64_t>(block >> 64),
             key_[0], key_[1]);
  for (size_t i = 0; i < kGroup; ++i) {
    uniform[i] = static_cast<float>(static_cast<int32_t>(bits.v[i] & 0x7fffff)) * 0x1p-23F;
  }
}

void Initializer::DrawGroups(Index first_group, std::span<float> draws) const {
  const bool truncated = distribution_ == Distribution::kTruncatedNormal;
  const uint64_t spacing = truncated ? kBlocksPerTruncatedGroup : 1;
  for (size_t group = 0; group < draws.size() / kGroup; ++group) {
    DrawBlock((first_group + group) * spacing, &draws[group * kGroup]);
  }
  if (distribution_ == Distribution::kUniform) return;
  MakeNormal(draws);
  if (!truncated) return;

  // A group takes the first four acceptable values of its own run of blocks.
  for (size_t group = 0; group < draws.size() / kGroup; ++group) {
    const std::span<float> values = draws.subspan(group * kGroup, kGroup);
    auto end = std::ranges::remove_if(values, std::not_fn(WithinTwoDeviations)).begin();
    for (Index block = (first_group + group) * spacing + 1; end != values.end(); ++block) {
      std::array<float, kGroup> more{};
      DrawBlock(block, more.data());
      MakeNormal(more);
      for (const float value : more) {
        if (end != values.end() && WithinTwoDeviations(value)) *end++ = value;
      }
    }
  }
}

void Initializer::Fill(int64_t id, std::span<float> weights) const {
  if (distribution_ == Distribution::kConstant) {
    std::ranges::fill(weights, offset_);
    return;
  }
  std::array<float, kGroup * kGroupsAtOnce> draws{};
  for (Index element = Index{static_cast<uint64_t>(id)} * weights.size(); !weights.empty();) {
    const size_t skipped = element % kGroup;
    const size_t count = std::min(weights.size(), draws.size() - skipped);
    const size_t groups = (skipped + count + kGroup - 1) / kGroup;
    DrawGroups(element / kGroup, std::span(draws).first(groups * kGroup));
    for (size_t i = 0; i < count; ++i) weights[i] = offset_ + scale_ * draws[skipped + i];
    weights = weights.subspan(count);
    element += count;
  }
}

}  // namespace embank
