// The rows of TensorFlow's hash tables. Each is saved as NAME-keys and NAME-values, in an order of
// its own, so the tensors of one table are paired by key.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/formats/dense_buckets.h"
#include "src/formats/tensor.h"
#include "src/formats/variable_names.h"

namespace embank::formats {

struct PairedRows {
  static constexpr int64_t kMissing = -1;

  std::vector<int64_t> ids;  // A string's is its fingerprint.
  // By role, the tensor's row for each of `ids`. A role that is left out has them in that order.
  std::map<std::string, std::vector<int64_t>> rows;
  std::vector<std::string> notes;
};

// Reads the keys into memory. Returns nothing if the tensors can be read side by side as they are.
// The types and shapes of the tensors in `roles` have been checked.
absl::StatusOr<std::optional<PairedRows>> PairRows(const TensorFile& file, const Roles& roles,
                                                   const BucketMarkers& markers,
                                                   const FileOpener& open);

}  // namespace embank::formats
