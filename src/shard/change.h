// One call's share of one shard: the unit that is journaled, and applied atomically.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "src/shard/row.h"
#include "src/table/table.h"

namespace embank {

// Names one request of one writer.
struct RequestId {
  uint64_t writer = 0;
  uint64_t sequence = 0;
};

// Its contents have been validated, so applying it cannot fail.
struct Change {
  enum class Action : uint8_t { kStep, kLoad, kEvict };

  // Adds a share of one of a part's vectors to the gradient of one of its ids.
  struct Term {
    uint32_t place = 0;  // Among the ids.
    uint32_t vector = 0;
    float share = 1;
  };

  struct Part {
    std::shared_ptr<const Table> table;
    Action action = Action::kStep;

    // Of a step.
    float learning_rate = 0;
    uint32_t divisor = 0;  // Set in a round: each gradient is divided by it.
    // Of a load: set if the other columns stay as they are.
    std::optional<Columns> columns;
    // Of a load or an eviction: the step in which it counts as made.
    int64_t stamp = 0;
    // Of an eviction: what it removes. With a step, only entries from before that.
    RowKind kind = RowKind::kRow;
    std::optional<int64_t> before_step;

    // An id that repeats takes a step, or is loaded, each time.
    std::vector<int64_t> ids;
    // For each id, or for none: in a step how often it occurred, and in a load its new count.
    std::vector<uint32_t> counts;
    // If there are any, the values are vectors that these make into gradients, in this order.
    std::vector<Term> terms;
    // Otherwise they are for each id its gradients, or in a load its weights and slots.
    std::vector<float> values;

    size_t floats_per_id() const {
      if (action != Action::kLoad) return action == Action::kStep ? table->dim() : 0;
      return table->rule().FloatsPerRow(columns ? columns->count : table->dim());
    }
  };

  // One for each replica of a round. A change with none is never a duplicate.
  std::vector<RequestId> requests;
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
