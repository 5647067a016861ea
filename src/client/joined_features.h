// An update that is too large for one message, made ready to be cut.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "src/client/client.h"
#include "src/table/table.h"

namespace embank {

// Checks a feature's ids, and its gradients as they will travel. It has no bags.
absl::Status CheckRows(const Table& checker, const UpdateFeature& feature);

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

  // The result refers to this object.
  absl::StatusOr<UpdateFeature> Finish();

 private:
  absl::Status AddBags(const BagsView& bags, std::span<const int64_t> ids,
                       std::span<const float> gradients);
  void AddRow(int64_t id, const float* gradient, float share, uint32_t count);

  v1::TableInfo table_;
  std::shared_ptr<const Table> checker_;
  std::optional<float> learning_rate_;
  v1::Encoding encoding_ = v1::FLOAT32;  // One that holds all of the gradients exactly.
  absl::flat_hash_map<int64_t, size_t> places_;
  std::vector<int64_t> ids_;
  std::vector<float> gradients_;
  std::vector<uint32_t> counts_;
};

}  // namespace embank
