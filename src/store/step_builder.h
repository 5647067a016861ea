// Collects gradients into one shard's part of an optimizer step.

#pragma once

#include <cstdint>
#include <vector>

#include "src/shard/change.h"

namespace embank {

// An id's gradients are summed in the order in which they are added, unless its table's optimizer
// has `sum_duplicates` turned off.
class StepBuilder {
 public:
  // A `pooled` part stores vectors and terms (see Change::Term), and leaves the summing to the
  // shard. `ids` is an estimate, for reserving memory.
  StepBuilder(Change::Part model, bool pooled, size_t ids);

  // Adds a gradient for an id. It is the sum over `count` occurrences of the id.
  void Add(int64_t id, const float* gradient, uint32_t count);

  // For pooled parts. AddVector stores a vector and returns its index, and AddTerm adds `share`
  // times that vector to an id's gradient.
  uint32_t AddVector(const float* vector);
  void AddTerm(int64_t id, uint32_t vector, float share, uint32_t count);

  // Adds all of another part of the same table. If `other` has terms, this builder must be pooled.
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
  // A hash table with linear probing, at most a quarter full. Each entry is an index into
  // `part_.ids` plus one, or zero if it is empty.
  std::vector<uint32_t> places_;
};

}  // namespace embank
