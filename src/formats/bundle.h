// Reads a TensorFlow checkpoint, which TensorFlow calls a tensor bundle.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "src/formats/tensor.h"

namespace embank::formats {

std::string BundleIndexPath(const std::string& prefix);
std::string BundleDataPath(const std::string& prefix, int64_t shard, int64_t shards);

// Lists the tensors, with their slices joined. SparseCore's stacks are listed as the tables that
// they hold, and never as themselves. The values of numeric tensors are not read yet.
absl::StatusOr<TensorFile> OpenBundle(const std::string& prefix, const FileOpener& open);

// The elements of one of its string tensors, which has up to 16 MiB and no slices.
absl::StatusOr<std::vector<std::string>> ReadStrings(const TensorFile& bundle,
                                                     const std::string& key,
                                                     const FileOpener& open);

}  // namespace embank::formats
