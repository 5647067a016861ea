// Reads rows of a tensor, however it is sliced, ordered, shuffled and typed.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/formats/tensor.h"

namespace embank::formats {

// It keeps one file open and about a mebibyte of buffers. Not thread-safe.
class TensorReader {
 public:
  // The tensor has rank 2 at most, and at least one column. `key` is for messages.
  TensorReader(std::string key, Tensor tensor, FileOpener open);

  const std::string& key() const { return key_; }
  const Tensor& tensor() const { return tensor_; }

  // Fills `out` with whole rows from `first_row`, all of which the tensor has. The first is for
  // floating-point tensors and the second for integers; a uint64 keeps its bits.
  absl::Status Read(int64_t first_row, std::span<float> out);
  absl::Status Read(int64_t first_row, std::span<int64_t> out);

  // Compares the stored checksums, if there are any. What was read in order is not read again.
  absl::Status Verify();

 private:
  // The running checksum of the start of a block.
  struct Checked {
    uint64_t bytes = 0;
    uint32_t crc32c = 0;
  };

  template <typename T>
  absl::Status ReadRows(int64_t first_row, std::span<T> out);
  // Puts the stored rows from `first` to `end` at `out`, `stride` values apart.
  template <typename T>
  absl::Status ReadStored(int64_t first, int64_t end, T* out, size_t stride);
  template <typename T>
  absl::Status ReadPart(size_t index, int64_t first, int64_t end, T* out, size_t stride);
  // Reads values of a block, from the one at `position`.
  template <typename T>
  absl::Status ReadValues(size_t index, int64_t position, std::span<T> out);
  absl::Status ReadRaw(size_t index, uint64_t offset, std::span<char> out);

  std::string key_;
  Tensor tensor_;
  FileOpener open_;
  std::vector<Block> blocks_;   // By first row.
  std::vector<int64_t> reach_;  // For each block, the highest end row of it and those before it.
  std::vector<Checked> checked_;
  std::string file_path_;
  std::unique_ptr<FileReader> file_;
  std::string raw_;
  std::string converted_;
};

}  // namespace embank::formats
