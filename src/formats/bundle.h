// Reads a TensorFlow checkpoint, which TensorFlow calls a tensor bundle.

#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "src/formats/tensor.h"

namespace embank::formats {

std::string BundleIndexPath(const std::string& prefix);
std::string BundleDataPath(const std::string& prefix, int64_t shard, int64_t shards);

// Lists the tensors, with their slices joined. SparseCore's stacks are listed as the tables that
// they hold, and never as themselves. The values of numeric tensors are not read yet.
absl::StatusOr<TensorFile> OpenBundle(const std::string& prefix, const FileOpener& open);

// Passes on the elements of one of its string tensors in order, and then compares the checksums.
// The tensor has one column, and no element has more than 64 MiB.
absl::Status VisitStrings(const TensorFile& bundle, const std::string& key, const FileOpener& open,
                          absl::FunctionRef<void(absl::string_view)> visit);

}  // namespace embank::formats
