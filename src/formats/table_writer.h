// Writes a stream of rows as the files that an ExportPlan describes, except for an index.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "src/formats/export_plan.h"
#include "src/formats/packed_file.h"

namespace embank::formats {

// Not thread-safe.
class TableWriter {
 public:
  struct Rows {
    std::span<const int64_t> ids;
    std::span<const float> parameters;
    std::map<std::string, std::span<const float>> slots;
    std::span<const std::string> tokens;   // For text: one for each row, or none.
    std::span<const int64_t> evicted_ids;  // Only if the plan has them.
  };

  struct Written {
    std::vector<std::unique_ptr<OutputFile>> files;  // Closed, but not committed.
    std::vector<std::vector<StoredRows>> places;     // By column and shard.
  };

  // Shards divide `expected_rows` as the div layout does. The last takes any rows beyond those.
  // A checkpoint's first data file starts with `strings`.
  TableWriter(ExportPlan plan, int64_t expected_rows, std::string strings);

  // FailedPrecondition: a weight is too large for the plan's type.
  absl::Status Append(const Rows& rows);

  absl::StatusOr<Written> Finish();

 private:
  int shards() const { return plan_.shards.value_or(1); }
  int64_t ExpectedInShard() const;
  absl::Status OpenShard();
  absl::Status CloseShard();
  absl::Status AppendEvicted(std::span<const int64_t> ids);
  absl::Status AppendToShard(const Rows& rows, size_t first, size_t count);
  absl::Status AppendText(std::span<const int64_t> ids, std::span<const float> weights,
                          std::span<const std::string> tokens);
  // Fills encoded_ with what goes into the files for these weights, unless that is their own bytes.
  absl::Status Encode(std::span<const int64_t> ids, std::span<const float> weights);

  ExportPlan plan_;  // Its column of evicted ids counts those so far.
  const int64_t expected_rows_;
  std::optional<PackedFile> shard_;
  int64_t rows_in_shard_ = 0;
  std::vector<std::unique_ptr<OutputFile>> closed_;
  std::vector<std::vector<StoredRows>> places_;  // By column and shard.
  std::map<std::string, std::string> encoded_;   // By role.
  std::vector<std::string> lines_;               // Of text, by the thread that writes them.
  std::string strings_;
};

}  // namespace embank::formats
