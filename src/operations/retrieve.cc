#include "src/operations/retrieve.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/operations/routing.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr size_t kIdsPerScan = size_t{1} << 16;

std::optional<int64_t> Successor(int64_t id) {
  return id < std::numeric_limits<int64_t>::max() ? std::optional(id + 1) : std::nullopt;
}

absl::Status ChangedMidway(const Table& table) {
  return absl::OutOfRangeError(TableLabel(table.name()) +
                               " was restored or replaced while it was read; start again");
}

}  // namespace

absl::Status Retrieve::ChooseChanges(const v1::RetrieveRequest& request,
                                     const std::shared_ptr<const TableEntry>& entry) {
  if (request.selection_case() != v1::RetrieveRequest::SELECTION_NOT_SET ||
      (request.has_since_step() && request.has_since_cursor())) {
    return table_->Invalid(
        request.has_since_cursor()
            ? "a cursor goes with neither ids, a partition nor since_step; give one of them"
            : "since_step goes with neither ids nor a partition; give one of them");
  }
  lists_evicted_ = request.has_since_step() || !request.since_cursor().empty();
  if (request.has_since_cursor()) {
    ASSIGN_OR_RETURN(cursors_, CursorKeeper::Begin(space_, entry, request));
    return absl::OkStatus();
  }
  const int64_t step = request.since_step();
  if (step < 0) return table_->Invalid(absl::StrFormat("since_step is %d; use zero or more", step));
  since_step_ = step;
  if (step >= entry->record.changes_from()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s: since_step is %d, and a restore or a replacement has taken back changes before step %d; "
      "start again with the whole table, and follow it by cursor or with `embank follow`",
      TableLabel(table_->name()), step, entry->record.changes_from()));
}

absl::StatusOr<Retrieve> Retrieve::Begin(const Store& store, const v1::RetrieveRequest& request) {
  Retrieve retrieve;
  ASSIGN_OR_RETURN(retrieve.space_, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, retrieve.space_->tables()->Resolve(request.table()));
  const Table& table = *(retrieve.table_ = entry->table);
  retrieve.rows_per_message_ =
      kMessageBytes / (sizeof(int64_t) + table.floats_per_row() * sizeof(float));

  retrieve.with_counts_ = request.with_counts();
  retrieve.weights_only_ = request.weights_only();
  retrieve.line_ = LineOf(entry->record);
  if (request.line() != 0 && request.line() != retrieve.line_) return ChangedMidway(table);
  const bool only_changes = request.has_since_step() || request.has_since_cursor();
  if (only_changes) RETURN_IF_ERROR(retrieve.ChooseChanges(request, entry));
  if (request.has_ids()) {
    retrieve.ascends_ = false;
    if (request.has_after_id()) return table.Invalid("after_id cannot go with ids; give one");
    ASSIGN_OR_RETURN(const auto ids, table.CheckIds(request.ids()));
    RETURN_IF_ERROR(CheckIdCount(ids.size()));
    retrieve.listed_.assign(ids.begin(), ids.end());
  } else if (request.has_partition() || (table.vocabulary_size() && !only_changes)) {
    Partition whole{.rows = table.vocabulary_size().value_or(0)};
    if (request.has_partition()) {
      ASSIGN_OR_RETURN(whole, table.PartitionOf(request.partition()));
    }
    retrieve.rest_ = whole.After(request.has_after_id() ? whole.RowsUpTo(request.after_id()) : 0);
  } else {
    retrieve.scans_ = true;
    retrieve.scan_from_ = request.has_after_id() ? Successor(request.after_id())
                                                 : std::numeric_limits<int64_t>::min();
  }
  return retrieve;
}

uint64_t Retrieve::memory_bytes() const {
  return kMessageBytes + 2 * kIdsPerScan * (sizeof(int64_t) + sizeof(Row)) +
         WorkingBytes(*space_, *table_, rows_per_message_);
}

absl::Status Retrieve::Scan(int64_t first) {
  const size_t limit = kIdsPerScan / space_->shard_count();
  const std::vector<RowKind> kinds =
      since_step_ ? std::vector{RowKind::kRow, RowKind::kEviction} : std::vector{RowKind::kRow};
  // The merged list is complete only up to the lowest id at which a shard's scan stopped.
  int64_t last = std::numeric_limits<int64_t>::max();
  Mutex mu;
  const auto scan_shards = [&](Owner& owner, Owner::Shards own) {
    for (const uint32_t shard : own) {
      // Rows are scanned before tombstones, so a row that is evicted meanwhile is in at least one
      // of the lists.
      for (const RowKind kind : kinds) {
        const RowScan scan{kind, first, limit, cursors_ ? cursors_->since(shard) : std::nullopt};
        ASSIGN_OR_RETURN(const ScannedRows scanned,
                         owner.Scan(shard, *table_, scan, {since_step_.value_or(0)}));
        const MutexLock lock(&mu);
        last = std::min(last, scanned.last);
        for (const ScannedRows::Entry& entry : scanned.entries) listed_.push_back(entry.id);
      }
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(space_->VisitOwners(space_->all_shards(), scan_shards).status());
  if (since_step_) RETURN_IF_ERROR(CheckHistory(*since_step_));
  std::erase_if(listed_, [&](int64_t id) { return id > last; });
  std::ranges::sort(listed_);
  listed_.erase(std::ranges::unique(listed_).begin(), listed_.end());
  scan_from_ = Successor(last);
  return absl::OkStatus();
}

absl::Status Retrieve::CheckHistory(int64_t since_step) const {
  ASSIGN_OR_RETURN(const TableFacts facts, space_->FactsOf(*table_));
  if (since_step >= facts.changes_from) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s: since_step is %d, and evictions before step %d are forgotten; copy the whole table, and "
      "evict with more history_steps",
      TableLabel(table_->name()), since_step, facts.changes_from));
}

void Retrieve::ListFromPartition() {
  const int64_t count = std::min(rest_.rows, static_cast<int64_t>(rows_per_message_));
  for (int64_t row = 0; row < count; ++row) listed_.push_back(rest_.IdAt(row));
  rest_ = rest_.After(count);
}

absl::Status Retrieve::Next(v1::RetrieveResponse& response) {
  absl::Status filled = Fill(response);
  // A caller that does not know of lines would resume on the new rows.
  if (const auto tables = space_->tables(); std::exchange(has_sent_, true) &&
                                            absl::IsUnavailable(filled) && tables->gone().ok() &&
                                            !tables->Numbered(table_->number()))
    return ChangedMidway(*table_);
  return filled;
}

absl::Status Retrieve::Fill(v1::RetrieveResponse& response) {
  if (next_listed_ == listed_.size()) {
    listed_.clear();
    next_listed_ = 0;
    if (scan_from_) {
      RETURN_IF_ERROR(Scan(*scan_from_));
    } else {
      ListFromPartition();
    }
  }
  const std::span<const int64_t> ids = std::span(listed_).subspan(
      next_listed_, std::min(rows_per_message_, listed_.size() - next_listed_));
  next_listed_ += ids.size();

  const size_t floats = table_->floats_per_row();
  const size_t dim = table_->dim();
  std::vector<float> whole_rows(ids.size() * floats);
  std::vector<uint8_t> found(ids.size());
  std::vector<uint32_t> counts(ids.size());
  ReadSet reads(*space_);
  reads.Add(*table_, {.kind = RowRead::Kind::kBulk,
                      .ids = ids,
                      .out = whole_rows,
                      .found = found,
                      .counts = counts});
  RETURN_IF_ERROR(reads.Run().status());
  response.set_line(line_);
  if (cursors_) {
    ASSIGN_OR_RETURN(*response.mutable_cursor(), cursors_->Settle());
  }
  if (scan_from_ && next_listed_ == listed_.size()) {
    response.set_reached_id(*scan_from_ - 1);
  } else if (ascends_ && !ids.empty()) {
    response.set_reached_id(ids.back());
  }

  v1::Rows& rows = *response.mutable_rows();
  std::vector<size_t> sent;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (found[i] != 0 || !scans_) {
      sent.push_back(i);
      AppendNumber(*rows.mutable_ids(), ids[i]);
      if (with_counts_) AppendNumber(*rows.mutable_counts(), counts[i]);
    } else if (lists_evicted_) {
      AppendNumber(*response.mutable_evicted_ids(), ids[i]);
    }
  }
  const auto gather = [&](size_t first, size_t count, std::string& bytes) {
    bytes.reserve(sent.size() * count * sizeof(float));
    for (const size_t i : sent)
      bytes.append(reinterpret_cast<const char*>(&whole_rows[i * floats + first]),
                   count * sizeof(float));
  };
  gather(0, dim, *rows.mutable_parameters());
  if (weights_only_) return absl::OkStatus();
  for (size_t first = dim; const char* slot : table_->rule().slots()) {
    gather(first, table_->slot_dim(), (*rows.mutable_slots())[slot]);
    first += table_->slot_dim();
  }
  return absl::OkStatus();
}

}  // namespace embank
