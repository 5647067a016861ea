// The checkpoints of SparseCore, whose variables are stacks of padded and shuffled tables.

#pragma once

#include <string>

#include "src/formats/tensor.h"

namespace embank::formats {

// Whether `key` is where an embedding layer saves its SparseCoreLayouts.
bool IsSparseCoreLayoutsKey(const std::string& key);

// Replaces each stack that the layouts at `key` name, and each of its slots, by the tables in it.
// These get the keys that they would have without SparseCore. Fails unless every stack is found.
absl::Status UnstackTables(const std::string& key, const std::string& serialized_layouts,
                           TensorFile& bundle);

}  // namespace embank::formats
