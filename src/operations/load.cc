#include "src/operations/load.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/table/exact_math.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

absl::Status CheckNotReplaced(const stored::TableRecord& record, const Table& loaded) {
  if (record.number() == loaded.number()) return absl::OkStatus();
  return absl::FailedPreconditionError(TableLabel(loaded.name()) +
                                       " was replaced during the load; load the rows again");
}

}  // namespace

absl::StatusOr<Load> Load::Begin(const Store& store, const v1::LoadRequest::Header& header) {
  Load load(store);
  ASSIGN_OR_RETURN(load.space_, store.Find(header, header.table()));
  ASSIGN_OR_RETURN(const auto entry, load.space_->tables()->Resolve(header.table()));
  load.table_ = entry->table;
  load.ref_.set_table_name(entry->table->name());
  load.ref_.set_uid(entry->record.uid());
  load.ref_.set_by_uid(true);
  load.rows_expected_ = header.rows();
  if (header.has_partition()) {
    const v1::Partition& named = header.partition();
    ASSIGN_OR_RETURN(const Partition partition, entry->table->PartitionOf(named));
    load.partition_ = partition;
    load.description_ =
        absl::StrFormat("shard %d of %d (%s)", named.shard_id(), named.num_shards(),
                        entry->table->LayoutOf(named) == Layout::kMod ? "mod" : "div");
    if (header.rows() != partition.rows) {
      return entry->table->Invalid(absl::StrFormat(
          "%s has %d rows, but the load has %d; check num_shards and shard_id, or give ids",
          load.description_, partition.rows, header.rows()));
    }
  }
  if (header.has_columns()) {
    ASSIGN_OR_RETURN(const Columns columns, entry->table->ColumnsOf(header.columns()));
    if (columns.count < entry->table->dim()) load.columns_ = columns;
  }
  ASSIGN_OR_RETURN(load.next_request_, store.CheckWriter(header.writer()));
  return load;
}

Load Load::ForMerge(const Store& store, std::shared_ptr<Namespace> space,
                    std::shared_ptr<const Table> table, RequestId request) {
  Load load(store);
  load.space_ = std::move(space);
  load.table_ = std::move(table);
  load.next_request_ = request;
  load.rows_expected_ = std::numeric_limits<int64_t>::max();
  load.is_merge_ = true;
  return load;
}

uint64_t Load::MemoryBytesFor(const v1::Rows& rows) const {
  const size_t count = rows.parameters().size() / sizeof(float) / dim();
  return rows.ByteSizeLong() + count * table_->floats_per_row() * sizeof(float) +
         WorkingBytes(*space_, *table_, count);
}

absl::StatusOr<std::vector<int64_t>> Load::IdsOf(const v1::Rows& rows) const {
  ASSIGN_OR_RETURN(const auto given, table_->CheckIds(rows.ids()));
  if (partition_ && !given.empty()) {
    return table_->Invalid("the load has both a partition and ids; give one of them");
  }
  const size_t count = partition_ ? rows.parameters().size() / sizeof(float) / dim() : given.size();
  RETURN_IF_ERROR(CheckIdCount(count));
  if (std::cmp_greater(rows_added_ + count, rows_expected_)) {
    return table_->Invalid(absl::StrFormat(
        "the load's header announced %d rows, but at least %d came; announce them all",
        rows_expected_, rows_added_ + count));
  }
  std::vector<int64_t> ids(given.begin(), given.end());
  for (int64_t row = rows_added_; partition_ && ids.size() < count; ++row) {
    ids.push_back(partition_->IdAt(row));
  }
  return ids;
}

absl::StatusOr<std::vector<const float*>> Load::ValuesOf(const v1::Rows& rows,
                                                         std::span<const int64_t> ids) const {
  std::vector<const float*> values(1 + table_->rule().slots().size());
  RETURN_IF_ERROR(table_->CheckWeights(ids, rows.parameters(), columns_));
  values[0] = AsNumbers<float>(rows.parameters()).data();
  for (const auto& [name, bytes] : rows.slots()) {
    ASSIGN_OR_RETURN(const size_t slot, table_->CheckSlot(name, ids, bytes, columns_));
    values[1 + slot] = AsNumbers<float>(bytes).data();
  }
  return values;
}

absl::StatusOr<ChangeSet> Load::Plan(const v1::Rows& rows, std::vector<int64_t>& ids) {
  ASSIGN_OR_RETURN(ids, IdsOf(rows));
  ASSIGN_OR_RETURN(const std::vector<const float*> values, ValuesOf(rows, ids));
  ASSIGN_OR_RETURN(const auto counts, table_->CheckCounts(rows.counts(), ids.size()));
  ChangeSet changes(*space_, next_request_, std::nullopt);
  if (next_request_) ++next_request_->sequence;
  if (ids.empty()) return changes;

  const StandardArithmetic arithmetic;
  const OptimizerRule& rule = table_->rule();
  const size_t dim = this->dim();
  const size_t slot_dim = rule.SlotDim(dim);
  const bool derive_linears = rule.kind == OptimizerRule::Kind::kFtrl && values.back() == nullptr;
  ASSIGN_OR_RETURN(const TableFacts facts, space_->FactsOf(*table_));
  changes.StartPart({.table = table_,
                     .action = Change::Action::kLoad,
                     .columns = columns_,
                     .stamp = facts.next_step(),
                     .is_merge = is_merge_},
                    ids);
  std::vector<float> row(rule.FloatsPerRow(dim));
  InitializeSlots(rule, dim, row.data());
  for (size_t i = 0; i < ids.size(); ++i) {
    std::copy_n(values[0] + i * dim, dim, row.data());
    table_->packing().RoundToNearest(std::span(row).first(dim));
    for (size_t slot = 0; slot < rule.slots().size(); ++slot) {
      if (const float* given = values[1 + slot]) {
        std::copy_n(given + i * slot_dim, slot_dim, &row[dim + slot * slot_dim]);
      }
    }
    if (derive_linears) {
      DeriveLinears(rule, dim, row.data());
      RETURN_IF_ERROR(table_->CheckValues("the linears derived from the parameters", {{ids[i]}},
                                          AsBytes(std::span(row).last(dim)), columns_));
    }
    Change::Part& part = changes.PartFor(ids[i]);
    part.ids.push_back(ids[i]);
    if (!counts.empty()) part.counts.push_back(counts[i]);
    part.values.insert(part.values.end(), row.begin(), row.end());
  }
  RETURN_IF_ERROR(store_->CheckWritable(MemoryBytesFor(rows)));
  return changes;
}

absl::Status Load::Add(const v1::Rows& rows) {
  std::vector<int64_t> ids;
  ASSIGN_OR_RETURN(ChangeSet changes, Plan(rows, ids));
  if (ids.empty()) return absl::OkStatus();
  if (!marked_) RETURN_IF_ERROR(MarkPartial(ids.front()));
  RETURN_IF_ERROR(std::move(changes).Apply().status());
  rows_added_ += std::ssize(ids);
  return absl::OkStatus();
}

absl::Status Load::MarkPartial(int64_t first_id) {
  if (!partition_) description_ = absl::StrFormat("%d rows from id %d", rows_expected_, first_id);
  if (columns_) {
    absl::StrAppendFormat(&description_, ", columns %d to %d", columns_->first,
                          columns_->first + columns_->count - 1);
  }
  RETURN_IF_ERROR(space_->EditTable(ref_, [&](stored::TableRecord& record) {
    RETURN_IF_ERROR(CheckNotReplaced(record, *table_));
    if (std::ranges::count(record.partial_loads(), description_) > 0) return absl::OkStatus();
    if (std::cmp_greater_equal(record.partial_loads_size(), kMaxPartialLoadsPerTable)) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "%s has %d unfinished loads, which is the limit; repeat them, or drop the table",
          TableLabel(table_->name()), kMaxPartialLoadsPerTable));
    }
    record.add_partial_loads(description_);
    return absl::OkStatus();
  }));
  marked_ = true;
  return absl::OkStatus();
}

absl::Status Load::Finish() {
  if (rows_added_ != rows_expected_) {
    return table_->Invalid(absl::StrFormat("the load ended after %d of its %d rows; repeat it",
                                           rows_added_, rows_expected_));
  }
  if (!marked_) return absl::OkStatus();
  // The rows are synced first, or a power failure could lose some of them while the catalog says
  // that the load is complete.
  RETURN_IF_ERROR(space_->VisitOwners(space_->all_shards(), std::mem_fn(&Owner::Sync)).status());
  const bool whole_table = !columns_ && partition_ && partition_->rows == table_->vocabulary_size();
  return space_->EditTable(ref_, [&](stored::TableRecord& record) {
    RETURN_IF_ERROR(CheckNotReplaced(record, *table_));
    auto& partial = *record.mutable_partial_loads();
    partial.erase(
        whole_table ? partial.begin() : std::remove(partial.begin(), partial.end(), description_),
        partial.end());
    return absl::OkStatus();
  });
}

}  // namespace embank
