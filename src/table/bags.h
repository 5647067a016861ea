// A feature's ids grouped into bags. Each id has a *share*, which is the factor by which its row
// counts in its bag's vector.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace embank {
namespace v1 {
class Bags;
}  // namespace v1

class Table;

// Points into the message and the ids that it was made from, so both must outlive it.
class Bags {
 public:
  // InvalidArgument: names what is wrong with the ids, offsets, combiner or weights.
  static absl::StatusOr<Bags> Check(const Table& table, const v1::Bags& message,
                                    const std::string& id_bytes);

  size_t size() const { return offsets_.size() - 1; }
  std::span<const int64_t> ids() const { return ids_; }

  // Calls visit(bag, id, share) for each id but the padding, in order. A bag's vector is the sum
  // of share * row, and an id's gradient is its share of the bag's.
  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (size_t bag = 0; bag < size(); ++bag) {
      const double z = Normalizer(bag);
      const float even = z == 0 ? 0 : static_cast<float>(1 / z);
      for (int64_t i = offsets_[bag]; i < offsets_[bag + 1]; ++i) {
        if (ids_[i] == padding_id_) continue;
        visit(bag, ids_[i],
              weights_.empty() || z == 0 ? even : static_cast<float>(weights_[i] / z));
      }
    }
  }

 private:
  enum class Combiner : uint8_t { kSum, kMean, kSqrtn };

  // The divisor of a bag's weighted sum, which v1::Bags calls Z. It is summed in double precision,
  // in the order of the ids.
  double Normalizer(size_t bag) const;

  std::span<const int64_t> ids_;
  std::span<const int64_t> offsets_;
  std::span<const float> weights_;
  std::optional<int64_t> padding_id_;
  Combiner combiner_ = Combiner::kSum;
};

// sum += share * values, for `count` floats that do not overlap.
inline void AddShare(float share, const float* __restrict values, size_t count,
                     float* __restrict sum) {
  for (size_t i = 0; i < count; ++i) sum[i] += share * values[i];
}

}  // namespace embank
