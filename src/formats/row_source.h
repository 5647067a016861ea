// A table in files, as a stream of rows.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embank::formats {

// Rows as the Load call carries them: int64 ids and float32 values, as flat bytes.
struct RowBatch {
  size_t rows = 0;
  std::string ids;
  std::string parameters;
  std::map<std::string, std::string> slots;
};

// Holds a bounded part of its files in memory. Not thread-safe.
class RowSource {
 public:
  struct Facts {
    int64_t dim = 0;
    std::optional<int64_t> rows;                 // Text with tokens tells only at its end.
    bool has_ids = false;                        // If not, rows are numbered from 0.
    std::map<std::string, int64_t> slot_widths;  // By name.
    std::string definition;                      // As JSON, if an export has recorded it.
    std::string source;                          // Likewise.
    std::optional<int64_t> evicted_ids;          // How many, if the file has only changes.
  };

  virtual ~RowSource() = default;

  virtual const Facts& facts() const = 0;

  // Replaces `batch` with the next `rows` rows, or with fewer at the end. Every value is finite.
  // Checksums are compared before the last row is returned. An error names the file and the place.
  virtual absl::Status Next(size_t rows, RowBatch& batch) = 0;

  // Passes on the evicted ids of a file of changes, some at a time, and then compares checksums.
  using IdVisitor = absl::FunctionRef<absl::Status(std::span<const int64_t>)>;
  virtual absl::Status VisitEvicted(IdVisitor /*visit*/) { return absl::OkStatus(); }

  // Sets the value of a slot in the rows for which the file lacks it. By default it is zero.
  virtual void SetInitialValue(const std::string& /*slot*/, float /*value*/) {}

  // Starts again at the first row.
  virtual void Rewind() = 0;

  // How far it has got, for showing progress.
  virtual uint64_t bytes_done() const = 0;
  virtual uint64_t bytes_total() const = 0;

  // What the user should know about the rows read so far.
  virtual std::vector<std::string> Notes() const { return {}; }
};

}  // namespace embank::formats
