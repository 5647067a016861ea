// One definition of a table, checked and ready to compute with. It holds no rows.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "src/table/initializer.h"
#include "src/table/optimizer.h"
#include "src/table/partition.h"
#include "src/table/quantization.h"
#include "src/table/row_packing.h"

namespace embank {
namespace v1 {
class Columns;
class Partition;
class TableDefinition;
}  // namespace v1

// "table 'NAME'" for messages, with the name cut short and its control characters escaped.
std::string TableLabel(absl::string_view name);

// A contiguous range of a table's columns.
struct Columns {
  size_t first = 0;
  size_t count = 0;
};

// Immutable. Changing a table's optimizer makes a new Table with the same number.
class Table {
 public:
  // Fills in the definition's defaults. InvalidArgument: names the table and the setting.
  static absl::StatusOr<std::shared_ptr<const Table>> Make(uint32_t number,
                                                           v1::TableDefinition& definition);
  // From the definition() of an earlier Table.
  static absl::StatusOr<std::shared_ptr<const Table>> Parse(uint32_t number,
                                                            const std::string& definition);

  uint32_t number() const { return number_; }
  const std::string& name() const { return name_; }
  size_t dim() const { return dim_; }
  std::optional<int64_t> vocabulary_size() const { return vocabulary_size_; }
  const OptimizerRule& rule() const { return rule_; }
  // The floats that each slot has in a row: dim(), or 1 with row-wise Adagrad.
  size_t slot_dim() const { return rule_.SlotDim(dim_); }
  // The part of each slot that goes with these columns of the weights.
  Columns SlotColumns(Columns weights) const {
    return slot_dim() == dim_ ? weights : Columns{0, slot_dim()};
  }
  // What lookups round to, if the table simulates quantization.
  const std::optional<Grid>& grid() const { return grid_; }
  // The number of times that updates must name an id before it gets a row.
  uint32_t admit_after() const { return admit_after_; }
  // Counts the weights and all slots.
  size_t floats_per_row() const { return floats_per_row_; }
  const RowPacking& packing() const { return packing_; }
  // The completed definition, serialized.
  const std::string& definition() const { return definition_; }

  // Writes the values that an id has before it is first written: `row` is dim() floats for the
  // weights alone, or floats_per_row() for the slots too.
  void Initialize(int64_t id, std::span<float> row) const;

  // Views a caller's bytes as ids. InvalidArgument: not whole ids, or one is out of range.
  absl::StatusOr<std::span<const int64_t>> CheckIds(
      const std::string& bytes, std::optional<int64_t> padding_id = std::nullopt) const;
  absl::Status CheckRange(std::span<const int64_t> ids,
                          std::optional<int64_t> padding_id = std::nullopt) const;

  // Views a caller's bytes as one count for each of `ids` ids. Empty bytes give an empty span.
  absl::StatusOr<std::span<const uint32_t>> CheckCounts(const std::string& bytes, size_t ids) const;

  // Checks that a caller's `values`, called `what` in errors, are a finite float for each id in
  // each of the `columns`, which by default are all.
  absl::Status CheckValues(absl::string_view what, std::span<const int64_t> ids,
                           absl::string_view values,
                           std::optional<Columns> columns = std::nullopt) const;

  // The same for weights, which must also be in the range of the table's storage.
  absl::Status CheckWeights(std::span<const int64_t> ids, absl::string_view values,
                            std::optional<Columns> columns) const;

  // The same for a slot of this table's optimizer. Returns its index among the slots.
  absl::StatusOr<size_t> CheckSlot(const std::string& name, std::span<const int64_t> ids,
                                   absl::string_view values,
                                   std::optional<Columns> columns = std::nullopt) const;

  // Returns a feature's learning rate: its `own` if it has one, else the entry of `by_tag` for the
  // table's tag, else the table's fixed rate. InvalidArgument: the table has a tag, and neither
  // `own` nor `by_tag` gives a rate.
  absl::StatusOr<float> RateOf(std::optional<float> own, std::span<const float> by_tag = {}) const;

  // Checks that a feature's learning rate is valid and equals `first_rate`, the rate of this
  // table's first feature in the same step.
  absl::Status CheckRate(float rate, float first_rate) const;

  // Checks an update's step, which is required if the optimizer uses bias correction.
  absl::Status CheckStep(std::optional<int64_t> step) const;

  // InvalidArgument: the table has no such columns.
  absl::StatusOr<Columns> ColumnsOf(const v1::Columns& columns) const;

  // The layout that a caller's partition names, or else the table's own.
  Layout LayoutOf(const v1::Partition& partition) const;

  // The ids that a caller's partition names. InvalidArgument: the table has no such partition.
  absl::StatusOr<Partition> PartitionOf(const v1::Partition& partition) const;

  // InvalidArgument, with this table's name before the message.
  absl::Status Invalid(absl::string_view message) const;

 private:
  Table(uint32_t number, const v1::TableDefinition& definition);

  absl::Status InvalidValue(absl::string_view what, std::span<const int64_t> ids,
                            std::span<const float> values, Columns columns, size_t index,
                            absl::string_view remedy) const;

  uint32_t number_;
  std::string name_;
  size_t dim_;
  std::optional<int64_t> vocabulary_size_;
  OptimizerRule rule_;
  size_t floats_per_row_;
  RowPacking packing_;
  Initializer initializer_;
  std::optional<Grid> grid_;
  Layout layout_;
  uint32_t admit_after_;
  std::string definition_;
};

}  // namespace embank
