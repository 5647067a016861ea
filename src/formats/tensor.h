// What TensorFlow checkpoints, .npy and .safetensors have in common: named arrays, and where in
// which files their bytes are.

#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/drive/drive.h"

namespace embank::formats {

enum class DType : uint8_t {
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kInt8,
  kInt32,
  kInt64,
  kUint32,
  kUint64,
  kString,
  kOther,  // Listed, but never read.
};

// A type as each format spells it.
struct DTypeNames {
  DType dtype;
  const char* name;
  size_t bytes;
  const char* npy;  // Without the byte order; empty if NumPy has no such type.
  const char* safetensors;
  int tensorflow;
};

// One entry for each DType, in its order.
std::span<const DTypeNames> AllDTypes();
inline const DTypeNames& NamesOf(DType dtype) { return AllDTypes()[static_cast<size_t>(dtype)]; }
constexpr bool IsFloat(DType dtype) { return dtype <= DType::kFloat64; }
constexpr bool IsInteger(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUint64; }

// The bytes of an array, or nothing if a size is negative or they are more than an int64 counts.
std::optional<uint64_t> BytesOf(std::span<const int64_t> shape, DType dtype);

// Such as "[1000, 64]".
std::string ShapeText(std::span<const int64_t> shape);

// A rectangle of a tensor's values, stored as one run of bytes.
struct Block {
  std::string path;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  bool column_major = false;
  bool big_endian = false;
  std::optional<uint32_t> crc32c;
};

// Rows that are dealt out in turn to cores, which are stored one after another. That is how
// SparseCore keeps a table in a stack, and how TF1 keeps partitions in mod order.
struct Shuffle {
  int64_t cores = 1;
  int64_t rows_per_core = 0;
  int64_t row_offset = 0;
  int64_t rotation = 0;
  int64_t longer_cores = 0;  // So many of the first have one row more.

  int64_t StoredRow(int64_t row) const {
    const int64_t core = (row + rotation) % cores;
    return core * rows_per_core + std::min(core, longer_cores) + row_offset + row / cores;
  }
};

struct Tensor {
  DType dtype = DType::kOther;
  std::vector<int64_t> shape;
  // Never null. Up to rank 2 they cover each stored value exactly once, which with a shuffle are
  // those of the whole stack. A vector is one column, and a scalar one value.
  std::shared_ptr<const std::vector<Block>> blocks;
  std::optional<Shuffle> shuffle;

  int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
  int64_t columns() const { return shape.size() < 2 ? 1 : shape[1]; }
};

// A tensor that is stored whole in `block`, whose rectangle is filled in.
Tensor WholeTensor(DType dtype, std::vector<int64_t> shape, Block block);

// The keys of the metadata that exports write start with this.
inline constexpr char kMetadataPrefix[] = "embank.";
using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  std::string path;  // For messages.
  std::map<std::string, Tensor> tensors;
  Metadata metadata;
};

// Readers open files through this alone, so that fuzzers can keep them in memory.
using FileOpener = std::function<absl::StatusOr<std::unique_ptr<FileReader>>(const std::string&)>;

// `bytes` bytes of a file from `offset`. The caller has bounded them.
absl::StatusOr<std::string> ReadBytes(const FileReader& file, uint64_t offset, size_t bytes);

// A tensor to write. Its number of rows is known only at the end.
struct Column {
  std::string key;
  DType dtype = DType::kFloat32;
  std::optional<int64_t> width;     // None for a vector.
  std::optional<int64_t> own_rows;  // If it has not as many as the other columns.

  size_t bytes_per_row() const { return width.value_or(1) * NamesOf(dtype).bytes; }
  std::vector<int64_t> Shape(int64_t rows) const {
    return width ? std::vector{rows, *width} : std::vector{rows};
  }
};

}  // namespace embank::formats
