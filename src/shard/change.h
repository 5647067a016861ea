// One call's share of one shard: the unit that is journaled, and applied atomically.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "src/table/table.h"

namespace embank {

// Names one request of one writer. Number 0 is no writer: such a change is never a duplicate.
struct RequestId {
  uint64_t writer = 0;
  uint64_t sequence = 0;
};

// Its contents have been validated, so applying it cannot fail.
struct Change {
  struct Part {
    std::shared_ptr<const Table> table;
    bool is_load = false;
    std::optional<Columns> columns;  // Set in a load that leaves the other columns as they are.
    float learning_rate = 0;
    // An id that repeats takes a step, or is loaded, each time.
    std::vector<int64_t> ids;
    // For each id: its gradients, or in a load its weights and slots.
    std::vector<float> values;

    size_t floats_per_id() const {
      if (!is_load) return table->dim();
      return table->rule().FloatsPerRow(columns ? columns->count : table->dim());
    }
  };

  RequestId request;
  std::optional<int64_t> step;
  std::vector<Part> parts;  // At most one for each table.
};

// A change as a journal record: the concatenation of pieces().
class EncodedChange {
 public:
  // Refers to the ids and values of `change`. The record defines each table for which
  // `needs_definition` is true.
  EncodedChange(const Change& change, absl::FunctionRef<bool(const Table&)> needs_definition);
  EncodedChange(const EncodedChange&) = delete;
  EncodedChange& operator=(const EncodedChange&) = delete;

  const std::vector<absl::string_view>& pieces() const { return pieces_; }

 private:
  std::string header_;
  std::vector<absl::string_view> pieces_;
};

// Gives the table that a record's part refers to, or null to leave the part out. `definition` is
// empty if an earlier record or the snapshot has defined the table.
using TableResolver = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Table>>(
    uint32_t number, const std::string& definition)>;

// DataLoss: the record is not one that EncodedChange wrote.
absl::StatusOr<Change> DecodeChange(absl::string_view record, TableResolver resolve);

}  // namespace embank
