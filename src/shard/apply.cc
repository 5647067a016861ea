#include "src/shard/apply.h"

#include <algorithm>
#include <limits>
#include <vector>

namespace embank {
namespace {

constexpr size_t kRowsAhead = 4;

// `values` has these columns of the weights, and then of each slot.
void CopyColumns(const Table& table, Columns columns, const float* values, float* row) {
  std::copy_n(values, columns.count, row + columns.first);
  const Columns in_slot = table.SlotColumns(columns);
  for (size_t slot = 0; slot < table.rule().slots().size(); ++slot) {
    std::copy_n(values + columns.count + slot * in_slot.count, in_slot.count,
                row + table.dim() + slot * table.slot_dim() + in_slot.first);
  }
}

TableFacts Load(const Change::Part& part, std::span<Row* const> rows, RowCache& cache) {
  const Table& table = *part.table;
  const size_t floats = part.floats_per_id();
  const Columns columns = part.columns.value_or(Columns{0, table.dim()});
  TableFacts added;
  for (size_t i = 0; i < rows.size(); ++i) {
    Row* row = rows[i] != nullptr ? rows[i] : cache.rows().Find(part.ids[i]);
    if (row == nullptr) {
      row = cache.Insert(part.ids[i]);
      if (part.columns) table.Initialize(part.ids[i], {row->values(), table.floats_per_row()});
      ++added.rows;
    }
    cache.MarkDirty(*row);
    row->updates = 0;
    row->last_step = Row::kNoStep;
    CopyColumns(table, columns, &part.values[i * floats], row->values());
  }
  return added;
}

TableFacts Step(const Change::Part& part, std::optional<int64_t> step, std::span<Row* const> rows,
                RowCache& cache) {
  const Table& table = *part.table;
  Stepper stepper(table.rule(), table.dim(), part.learning_rate, step);
  std::vector<float> initial(table.floats_per_row());
  TableFacts added{.step = step};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kRowsAhead < rows.size() && rows[i + kRowsAhead] != nullptr) {
      cache.rows().Prefetch(rows[i + kRowsAhead], initial.size());
    }
    // An id without a row may have got one earlier in this very part.
    Row* row = rows[i] != nullptr ? rows[i] : cache.rows().Find(part.ids[i]);
    if (row == nullptr) table.Initialize(part.ids[i], initial);
    const std::span<const float> result = stepper.Step(
        &part.values[i * table.dim()], row != nullptr ? row->values() : initial.data());
    if (result.empty()) {
      ++added.skipped_steps;
      continue;
    }
    if (row == nullptr) {
      row = cache.Insert(part.ids[i]);
      ++added.rows;
    }
    cache.MarkDirty(*row);
    std::ranges::copy(result, row->values());
    if (row->updates < std::numeric_limits<uint32_t>::max()) ++row->updates;
    row->last_step = std::max(row->last_step, step.value_or(Row::kNoStep));
  }
  return added;
}

}  // namespace

void TableFacts::Add(const TableFacts& other) {
  rows += other.rows;
  step = std::max(step, other.step);
  skipped_steps += other.skipped_steps;
}

TableFacts ApplyPart(const Change::Part& part, std::optional<int64_t> step,
                     std::span<Row* const> rows, RowCache& cache) {
  return part.is_load ? Load(part, rows, cache) : Step(part, step, rows, cache);
}

}  // namespace embank
