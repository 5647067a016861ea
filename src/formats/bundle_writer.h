// Makes the entries of a TensorFlow checkpoint's index.

#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "src/formats/bundle_index.h"
#include "src/formats/tensor.h"

namespace embank::formats {

// The index of a checkpoint with that many data files and no tensors yet.
BundleIndex NewBundleIndex(int shards);

// Adds a scalar string, and appends its bytes to `data`, which is how the first data file starts.
void AddString(BundleIndex& index, const std::string& key, const std::string& value,
               std::string& data);

// Consecutive rows of a column in one file.
struct StoredRows {
  int64_t rows = 0;
  uint64_t offset = 0;
  uint32_t crc32c = 0;
};

// Adds a tensor whose rows are in the data files from `first_file` on, one for each of `parts`.
void AddTensor(BundleIndex& index, const Column& column, std::span<const StoredRows> parts,
               int first_file);

inline constexpr char kObjectGraphKey[] = "_CHECKPOINTABLE_OBJECT_GRAPH";

// Adds the TF2 keys among `keys` to the serialized graph through which `tf.train.Checkpoint`
// restores tensors, which may be empty. Returns nothing if there is no such key.
std::string ExtendObjectGraph(const std::string& graph, std::span<const std::string> keys);

}  // namespace embank::formats
