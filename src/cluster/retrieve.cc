#include "src/cluster/retrieve.h"

#include <algorithm>
#include <limits>

#include "src/cluster/routing.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr size_t kIdsPerScan = size_t{1} << 16;

std::optional<int64_t> Successor(int64_t id) {
  return id < std::numeric_limits<int64_t>::max() ? std::optional(id + 1) : std::nullopt;
}

}  // namespace

absl::StatusOr<Retrieve> Retrieve::Begin(const Store& store, const v1::RetrieveRequest& request) {
  Retrieve retrieve;
  ASSIGN_OR_RETURN(retrieve.space_, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, retrieve.space_->tables()->Resolve(request.table()));
  const Table& table = *(retrieve.table_ = entry->table);
  retrieve.rows_per_message_ =
      kMessageBytes / (sizeof(int64_t) + table.floats_per_row() * sizeof(float));

  if (request.has_ids()) {
    if (request.has_after_id()) return table.Invalid("after_id cannot go with ids; give one");
    ASSIGN_OR_RETURN(const auto ids, table.CheckIds(request.ids()));
    RETURN_IF_ERROR(CheckIdCount(ids.size()));
    retrieve.listed_.assign(ids.begin(), ids.end());
  } else if (request.has_partition() || table.vocabulary_size()) {
    Partition whole{.rows = table.vocabulary_size().value_or(0)};
    if (request.has_partition()) {
      ASSIGN_OR_RETURN(whole, table.PartitionOf(request.partition()));
    }
    retrieve.rest_ = whole.After(request.has_after_id() ? whole.RowsUpTo(request.after_id()) : 0);
  } else {
    retrieve.scan_from_ = request.has_after_id() ? Successor(request.after_id())
                                                 : std::numeric_limits<int64_t>::min();
  }
  return retrieve;
}

uint64_t Retrieve::memory_bytes() const {
  return kMessageBytes + 2 * kIdsPerScan * sizeof(int64_t) +
         WorkingBytes(*space_, *table_, rows_per_message_);
}

absl::Status Retrieve::Scan(int64_t first) {
  const size_t limit = kIdsPerScan / space_->shards().size();
  // A shard that fills its list may have more ids, so the lists are complete only up to there.
  int64_t last = std::numeric_limits<int64_t>::max();
  for (const auto& shard : space_->shards()) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> ids, shard->ScanIds(*table_, first, limit));
    if (ids.size() == limit) last = std::min(last, ids.back());
    listed_.insert(listed_.end(), ids.begin(), ids.end());
  }
  std::erase_if(listed_, [&](int64_t id) { return id > last; });
  std::ranges::sort(listed_);
  scan_from_ = Successor(last);
  return absl::OkStatus();
}

void Retrieve::ListFromPartition() {
  const int64_t count = std::min(rest_.rows, static_cast<int64_t>(rows_per_message_));
  for (int64_t row = 0; row < count; ++row) listed_.push_back(rest_.IdAt(row));
  rest_ = rest_.After(count);
}

absl::Status Retrieve::Next(v1::Rows& rows) {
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
  RETURN_IF_ERROR(ReadRows(*space_, *table_, RowRead::Kind::kBulk, ids, whole_rows));
  rows.set_ids(std::string(AsBytes(ids)));
  const auto gather = [&](size_t first, size_t count, std::string& bytes) {
    const std::span<float> out = ResizeToNumbers<float>(bytes, ids.size() * count);
    for (size_t i = 0; i < ids.size(); ++i) {
      std::copy_n(&whole_rows[i * floats + first], count, &out[i * count]);
    }
  };
  gather(0, dim, *rows.mutable_parameters());
  for (size_t first = dim; const char* slot : table_->rule().slots()) {
    gather(first, table_->slot_dim(), (*rows.mutable_slots())[slot]);
    first += table_->slot_dim();
  }
  return absl::OkStatus();
}

}  // namespace embank
