// Collects gradients into one shard's part of an optimizer step.

#pragma once

#include <cstdint>
#include <vector>

#include "src/shard/change.h"

namespace embank {

// An id's gradients are summed in the order in which they are added, unless its table forbids that.
class StepBuilder {
 public:
  // A `pooled` part keeps vectors and terms, and leaves the sums to the shard. `ids` is a guess.
  StepBuilder(Change::Part model, bool pooled, size_t ids);

  // Adds the sum of `count` gradients of an id.
  void Add(int64_t id, const float* gradient, uint32_t count);

  // For pooled parts: stores a vector, and gives an id a share of one.
  uint32_t AddVector(const float* vector);
  void AddTerm(int64_t id, uint32_t vector, float share, uint32_t count);

  // Adds all of another part of the same table. If that has terms, this one is pooled.
  void AddPart(const Change::Part& other);

  Change::Part Finish() &&;

 private:
  uint32_t PlaceOf(int64_t id, uint32_t count);
  uint32_t& EntryOf(int64_t id);
  void MakeRoomFor(size_t ids);

  Change::Part part_;
  size_t dim_;
  bool pooled_;
  bool sums_;
  // Probed linearly, and at most a quarter full. Each is zero, or one more than the place of an id.
  std::vector<uint32_t> places_;
};

}  // namespace embank
