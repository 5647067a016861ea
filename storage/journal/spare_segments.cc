#include "storage/journal/spare_segments.h"

#include <utility>

#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestUnused = absl::Minutes(10);

}  // namespace

void SpareSegments::Add(uint64_t segment, std::string file) {
  if (segment > last_refused_) spares_.push_back({segment, std::move(file), Now()});
}

std::string SpareSegments::Take() {
  if (spares_.empty()) return "";
  std::string file = std::move(spares_.back().file);
  spares_.pop_back();
  return file;
}

void SpareSegments::ForgetUnwanted(uint64_t free_bytes) {
  std::erase_if(spares_, [&](const Spare& spare) {
    return free_bytes < kLeastFreeBytes || Now() - spare.since > kLongestUnused;
  });
}

void SpareSegments::ForgetUpTo(uint64_t segment) {
  spares_.clear();
  last_refused_ = segment;
}

std::set<uint64_t> SpareSegments::segments() const {
  std::set<uint64_t> numbers;
  for (const Spare& spare : spares_) numbers.insert(spare.segment);
  return numbers;
}

}  // namespace embank
