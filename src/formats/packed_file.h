// A header and then several arrays, which arrive side by side. Every format that is written has
// this shape.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/formats/bundle_writer.h"
#include "src/formats/output_file.h"
#include "src/formats/tensor.h"

namespace embank::formats {

// Each array is written straight to the place that it has if the expected number of rows comes.
// If a table has grown or shrunk meanwhile, Finish copies the arrays to their real places.
class PackedFile {
 public:
  using Header = std::function<std::string(int64_t rows)>;

  // The rows of the last column may have any length.
  static absl::StatusOr<PackedFile> Create(const std::string& path, Header header,
                                           std::span<const Column> columns, int64_t expected_rows);

  absl::Status Append(size_t column, absl::string_view bytes);

  // Returns the file, closed but not committed, once each column without rows of its own has had
  // `rows`.
  absl::StatusOr<std::unique_ptr<OutputFile>> Finish(int64_t rows);

  // Where a column is, after Finish.
  StoredRows Place(size_t column) const {
    return {rows_, arrays_[column].offset, arrays_[column].crc32c};
  }

 private:
  struct Array {
    uint64_t offset = 0;
    uint64_t room = 0;
    uint64_t bytes = 0;
    uint32_t crc32c = 0;
    std::unique_ptr<OutputFile> overflow;  // What there was no room for.
  };

  PackedFile() = default;
  absl::Status Repack(uint64_t header_bytes);

  Header header_;
  std::unique_ptr<OutputFile> file_;
  std::vector<Array> arrays_;
  int64_t rows_ = 0;  // Expected, until Finish.
};

}  // namespace embank::formats
