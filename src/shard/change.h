// The portion of one call that goes to one shard. It is journaled and applied atomically.

#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "src/shard/row.h"
#include "src/shard/transaction.h"
#include "src/table/table.h"

namespace embank {

// Its contents have been validated, so applying it cannot fail.
struct Change {
  enum class Action : uint8_t { kStep, kLoad, kEvict };

  // Adds `share` times one of the part's vectors to the gradient of one of the part's ids.
  struct Term {
    uint32_t place = 0;  // An index into Part::ids.
    uint32_t vector = 0;
    float share = 1;
  };

  struct Part {
    std::shared_ptr<const Table> table;
    Action action = Action::kStep;

    // These three are for Action::kStep.
    float learning_rate = 0;
    uint32_t divisor = 0;  // Set in a round: each gradient is divided by it.
    // Whether an id is skipped if its summed gradient is not finite. False only in records of
    // format 1, where an infinite sum counts as the largest float.
    bool skips_overflow = true;
    // For a load: the columns to overwrite. Unset if it overwrites whole rows.
    std::optional<Columns> columns;
    // For a load or an eviction: the step that is recorded as the entries' last step, unless the
    // table has gone further by the time that it is applied. For a step see StepOrder.
    int64_t stamp = 0;
    // For an eviction: the kind of entry to remove. If `before_step` is set, only entries whose
    // last step is before it are removed.
    RowKind kind = RowKind::kRow;
    std::optional<int64_t> before_step;
    bool forgets = false;  // An eviction of rows leaves no tombstones.
    // For the RPC MergeChanges: the part does nothing once a later writer has merged into the
    // table. Otherwise its `source`, unless that is empty, becomes the table's.
    bool is_merge = false;
    std::string source;

    // An id that repeats takes a step, or is loaded, each time.
    std::vector<int64_t> ids;
    // Empty, or one for each id: in a step how often the id occurred, and in a load its new count.
    std::vector<uint32_t> counts;
    // If there are terms, `values` holds vectors, and the terms are summed in this order to give
    // each id's gradient.
    std::vector<Term> terms;
    // Without terms, this holds each id's gradient, or in a load its weights and slots.
    std::vector<float> values;
    // A v1::Encoding that holds each of the values exactly, and in which they are journaled.
    uint8_t encoding = 0;

    size_t floats_per_id() const {
      if (action != Action::kLoad) return action == Action::kStep ? table->dim() : 0;
      return table->rule().FloatsPerRow(columns ? columns->count : table->dim());
    }
  };

  // The place of a change in an update that takes effect in two phases.
  struct Transaction {
    uint32_t attempt = 0;
    uint32_t message = 0;  // Counts from 0.
    uint32_t messages = 1;
    std::vector<uint32_t> shards;  // Ascending. Each gets one change for each message.
  };

  // Tells a retry from other gradients under the same request, by the ids and the first column. It
  // is zero if the change is not one update's whole part in its shard.
  uint64_t Digest() const;

  // Part::stamp of each part.
  std::vector<int64_t> stamps() const;
  void SetStamps(std::span<const int64_t> stamps);

  // The caller's request, or in a round one for each replica. A change without a request is never
  // treated as a duplicate.
  std::vector<RequestId> requests;
  std::optional<int64_t> step;
  std::vector<Part> parts;  // At most one for each table.
  // If set, the change has a request, which is the same in all of the update's messages.
  std::optional<Transaction> transaction;
};

// What a shard has decided about earlier transactions. In a record this comes before the change.
struct Decisions {
  // The change of one message was applied.
  struct Commit {
    RequestId request;
    uint32_t message = 0;
    std::vector<int64_t> stamps;  // Empty, unless they have changed since it was prepared.
  };

  std::vector<Commit> commits;
  std::optional<TransactionId> refusal;
};

// A change as a journal entry: the concatenation of pieces().
class EncodedChange {
 public:
  // Points into the arrays of `change`, which must outlive it. The record includes the definition
  // of each table for which `needs_definition` is true.
  EncodedChange(const Change& change, absl::FunctionRef<bool(const Table&)> needs_definition,
                const Decisions& decisions = {});
  EncodedChange(const EncodedChange&) = delete;
  EncodedChange& operator=(const EncodedChange&) = delete;

  const std::vector<absl::string_view>& pieces() const { return pieces_; }

 private:
  std::string header_;
  std::list<std::string> narrowed_;
  std::vector<absl::string_view> pieces_;
};

// Gives the table that a record's part refers to, or null to leave the part out. `definition` is
// empty if an earlier record or the snapshot has defined the table.
using TableResolver = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Table>>(
    uint32_t number, const std::string& definition)>;

// DataLoss: the record is not one that EncodedChange wrote.
absl::StatusOr<Change> DecodeChange(absl::string_view record, TableResolver resolve);
absl::StatusOr<Decisions> DecodeDecisions(absl::string_view record);
// Adds the ids of the record's parts to the lists of their tables, by number.
absl::Status DecodeIds(absl::string_view record, std::map<uint32_t, std::vector<int64_t>>& ids);

}  // namespace embank
