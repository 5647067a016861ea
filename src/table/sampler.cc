#include "src/table/sampler.h"

#include <algorithm>

#include "src/table/exact_math.h"
#include "src/table/partition.h"

namespace embank {
namespace {

// A weight is a float32 of 1 or more, so it is a whole multiple of this unit.
constexpr double kUnit = 0x1p-23;
constexpr uint64_t kSplitMixStride = 0x9e3779b97f4a7c15;

uint64_t Mix(uint64_t bits) { return MixId(static_cast<int64_t>(bits)); }

}  // namespace

double Sampler::Result::ProbabilityOf(const Draw& draw) const {
  return draw.weight / kUnit / static_cast<double>(total);
}

void Sampler::Offer(int64_t id, uint32_t count) {
  if (count == 0) return;
  const double weight =
      settings_.power == 0 ? 1 : ExactPow(static_cast<float>(count), settings_.power);
  result_.total += absl::uint128(weight / kUnit);
  uint64_t state = Mix(MixId(id) + Mix(settings_.seed + kSplitMixStride));
  Draw draw{.id = id, .weight = weight};
  do {
    state += kSplitMixStride;
    const double uniform = static_cast<double>(Mix(state) >> 11) * 0x1p-53;
    draw.time -= ExactLog(1 - uniform) / weight;
  } while (Keep(draw));
}

bool Sampler::Keep(const Draw& draw) {
  std::vector<Draw>& heap = result_.draws;
  if (heap.size() == settings_.draws) {
    if (heap.empty() || draw >= heap.front()) return false;
    std::ranges::pop_heap(heap);
    heap.pop_back();
  }
  heap.push_back(draw);
  std::ranges::push_heap(heap);
  return true;
}

void Sampler::Merge(const Result& other) {
  result_.total += other.total;
  for (const Draw& draw : other.draws) Keep(draw);
}

Sampler::Result Sampler::Finish() && {
  std::ranges::sort(result_.draws);
  return std::move(result_);
}

}  // namespace embank
