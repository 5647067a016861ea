// The .index file of a TensorFlow checkpoint: a LevelDB table, and the coding of its keys.

#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "storage/drive/drive.h"

namespace embank::formats {

// Serialized messages by key.
using BundleIndex = std::map<std::string, std::string>;

// Reads all entries, and checks every block's checksum. `path` is for messages.
absl::StatusOr<BundleIndex> ReadBundleIndex(const std::string& path, const FileReader& file);

// Returns the contents of an index file with these entries.
std::string WriteBundleIndex(const BundleIndex& index);

// A run along one dimension of a tensor.
struct Extent {
  static constexpr int64_t kWhole = -1;
  int64_t start = 0;
  int64_t length = kWhole;
};

// The key of one slice of the tensor `name`, which has at most 255 dimensions.
std::string SliceKey(absl::string_view name, std::span<const Extent> extents);

// These convert between a CRC-32C and the masked form in which TensorFlow stores it.
uint32_t MaskCrc(uint32_t crc32c);
uint32_t UnmaskCrc(uint32_t masked);

}  // namespace embank::formats
