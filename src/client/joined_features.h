// Prepares an update that is too large for one message, so that it can be split.

#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "src/client/client.h"
#include "src/table/table.h"

namespace embank {

// One table's features joined, with bags spread and duplicates summed as the server would, so that
// cutting them anywhere leaves one step for each id.
class JoinedFeatures {
 public:
  // `learning_rate` is that of the first feature.
  JoinedFeatures(v1::TableInfo table, std::shared_ptr<const Table> checker,
                 std::optional<float> learning_rate)
      : table_(std::move(table)), checker_(std::move(checker)), learning_rate_(learning_rate) {}

  // Makes the server's checks on a feature whose sizes go together.
  absl::Status Add(const UpdateFeature& feature, std::optional<int64_t> step,
                   std::span<const float> rates_by_tag);

  // Appends the features to send, which refer to this object. They are one, unless a gradient has
  // overflowed.
  void Finish(std::vector<UpdateFeature>& features);

 private:
  // Only finite values travel, so an id whose gradient has overflowed goes as a bag whose shares
  // overflow on the server, which then skips the step and counts it.
  struct OverflowingBag {
    std::vector<int64_t> ids;
    std::vector<float> weights;
    std::array<int64_t, 2> offsets;
  };

  absl::Status AddBags(const BagsView& bags, std::span<const int64_t> ids,
                       std::span<const float> gradients);
  void AddRow(int64_t id, const float* gradient, float share, uint32_t count);
  UpdateFeature RowsBetween(size_t first, size_t end) const;
  UpdateFeature OverflowAt(size_t place);

  v1::TableInfo table_;
  std::shared_ptr<const Table> checker_;
  std::optional<float> learning_rate_;
  v1::Encoding encoding_ = v1::FLOAT32;  // One that holds all of the gradients exactly.
  absl::flat_hash_map<int64_t, size_t> places_;
  std::vector<int64_t> ids_;
  std::vector<float> gradients_;
  std::vector<uint32_t> counts_;
  std::deque<OverflowingBag> overflows_;
};

}  // namespace embank
