#include "src/store/step_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "src/table/partition.h"

namespace embank {

StepBuilder::StepBuilder(Change::Part model, bool pooled, size_t ids)
    : part_(std::move(model)),
      dim_(part_.table->dim()),
      pooled_(pooled),
      sums_(part_.table->rule().sum_duplicates) {
  part_.ids.reserve(ids);
  part_.counts.reserve(ids);
  if (sums_ && ids > 0) MakeRoomFor(ids);
  if (pooled) {
    part_.terms.reserve(ids);
  } else {
    part_.values.reserve(ids * dim_);
  }
}

uint32_t& StepBuilder::EntryOf(int64_t id) {
  // Uses the high bits of the hash, because the ids of one shard share the low bits.
  for (size_t index = MixId(id) >> 32;; ++index) {
    uint32_t& entry = places_[index & (places_.size() - 1)];
    if (entry == 0 || part_.ids[entry - 1] == id) return entry;
  }
}

void StepBuilder::MakeRoomFor(size_t ids) {
  places_.assign(std::bit_ceil(4 * ids), 0);
  for (uint32_t place = 0; place < part_.ids.size(); ++place) EntryOf(part_.ids[place]) = place + 1;
}

uint32_t StepBuilder::PlaceOf(int64_t id, uint32_t count) {
  const auto next = static_cast<uint32_t>(part_.ids.size());
  uint32_t place = next;
  if (sums_) {
    if (next >= places_.size() / 4) MakeRoomFor(next + 1);
    uint32_t& entry = EntryOf(id);
    if (entry == 0) entry = next + 1;
    place = entry - 1;
  }
  if (place == next) {
    part_.ids.push_back(id);
    part_.counts.push_back(count);
  } else {
    part_.counts[place] = SumOfCounts(part_.counts[place], count);
  }
  return place;
}

void StepBuilder::Add(int64_t id, const float* gradient, uint32_t count) {
  if (pooled_) {
    AddTerm(id, AddVector(gradient), 1, count);
  } else if (const size_t start = PlaceOf(id, count) * dim_; start == part_.values.size()) {
    AddVector(gradient);
  } else {
    for (size_t column = 0; column < dim_; ++column)
      part_.values[start + column] += gradient[column];
  }
}

uint32_t StepBuilder::AddVector(const float* vector) {
  part_.values.insert(part_.values.end(), vector, vector + dim_);
  return part_.values.size() / dim_ - 1;
}

void StepBuilder::AddTerm(int64_t id, uint32_t vector, float share, uint32_t count) {
  part_.terms.push_back({PlaceOf(id, count), vector, share});
}

void StepBuilder::AddPart(const Change::Part& other) {
  std::vector<uint32_t> counts = other.counts;
  counts.resize(other.ids.size(), 1);
  if (other.terms.empty()) {
    for (size_t i = 0; i < other.ids.size(); ++i)
      Add(other.ids[i], &other.values[i * dim_], counts[i]);
    return;
  }
  const size_t first_vector = part_.values.size() / dim_;
  part_.values.insert(part_.values.end(), other.values.begin(), other.values.end());
  for (const Change::Term& term : other.terms) {
    AddTerm(other.ids[term.place], first_vector + term.vector, term.share,
            std::exchange(counts[term.place], 0));
  }
}

Change::Part StepBuilder::Finish() && {
  if (std::ranges::all_of(part_.counts, [](uint32_t count) { return count == 1; }))
    part_.counts = {};
  // Terms are not needed if each id has just its own vector.
  const auto is_own = [](const Change::Term& term) {
    return term.place == term.vector && term.share == 1;
  };
  if (part_.terms.size() == part_.ids.size() && part_.values.size() == part_.ids.size() * dim_ &&
      std::ranges::all_of(part_.terms, is_own))
    part_.terms = {};
  return std::move(part_);
}

}  // namespace embank
