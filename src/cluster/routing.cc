#include "src/cluster/routing.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr uint64_t kRoutingBytesPerId = 48;
// A row may be held as fetched, as cached, and as copied for a write-back in progress.
constexpr uint64_t kCopiesOfARow = 3;

absl::Status CheckCount(absl::string_view things, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the message has %d %s, and the limit is %d; split the call", count, things, limit));
}

absl::Status PartlyApplied(const Shard& shard, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrFormat("shard %s: %s (the call may have reached some shards and "
                                         "not others)",
                                         shard.name(), status.message())};
}

}  // namespace

uint64_t WorkingBytes(const Namespace& space, const Table& table, size_t ids) {
  const uint64_t in_one_shard = std::min(ids, 2 * ids / space.shards().size() + 1);
  const uint64_t row_bytes = 2 * sizeof(Row) + table.floats_per_row() * sizeof(float);
  // A table that a shard has not cached yet starts with a page of rows and one of index.
  return 2 * PagePool::kPageBytes + ids * kRoutingBytesPerId +
         in_one_shard * kCopiesOfARow * row_bytes;
}

absl::Status CheckIdCount(size_t ids) { return CheckCount("ids", ids, kMaxIdsPerMessage); }

absl::Status CheckFeatureCount(size_t features) {
  return CheckCount("features", features, kMaxFeaturesPerMessage);
}

absl::Status ReadRows(const Namespace& space, const Table& table, RowRead::Kind kind,
                      std::span<const int64_t> ids, std::span<float> out,
                      std::span<uint8_t> found) {
  std::ranges::fill(found, 1);
  // A counting sort by shard.
  const auto shards = static_cast<uint32_t>(space.shards().size());
  std::vector<uint32_t> owners(ids.size());
  std::vector<uint32_t> starts(shards + 1);
  for (size_t i = 0; i < ids.size(); ++i) ++starts[(owners[i] = ShardOf(ids[i], shards)) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> sorted(ids.size());
  std::vector<uint32_t> places(ids.size());
  std::vector<uint32_t> next = starts;
  for (uint32_t i = 0; i < ids.size(); ++i) {
    sorted[next[owners[i]]] = ids[i];
    places[next[owners[i]]++] = i;
  }
  for (uint32_t owner = 0; owner < shards; ++owner) {
    const size_t count = starts[owner + 1] - starts[owner];
    if (count == 0) continue;
    RETURN_IF_ERROR(space.shards()[owner]->Read(
        table, {kind, std::span(sorted).subspan(starts[owner], count),
                std::span(places).subspan(starts[owner], count), out, found}));
  }
  // A shard that has just dropped the table answers with initial values.
  const std::shared_ptr<const TableSet> tables = space.tables();
  RETURN_IF_ERROR(tables->gone());
  const int position = tables->PositionOf(table.name());
  if (position < 0 || tables->entries()[position]->table->number() != table.number()) {
    return absl::NotFoundError(TableLabel(table.name()) + " was dropped during the call");
  }
  return absl::OkStatus();
}

ChangeSet::ChangeSet(const Namespace& space, RequestId request, std::optional<int64_t> step)
    : space_(space), changes_(space.shards().size(), {.request = request, .step = step}) {}

void ChangeSet::StartPart(const Change::Part& model,
                          std::span<const std::span<const int64_t>> ids) {
  const auto shards = static_cast<uint32_t>(changes_.size());
  std::vector<size_t> counts(shards);
  for (const std::span<const int64_t> run : ids) {
    for (const int64_t id : run) ++counts[ShardOf(id, shards)];
  }
  // A step counts for the table even if it names no row, so the first shard hears of it.
  const bool step_alone = changes_[0].step && std::ranges::max(counts) == 0;
  for (uint32_t owner = 0; owner < shards; ++owner) {
    if (counts[owner] == 0 && !(step_alone && owner == 0)) continue;
    Change::Part& part = changes_[owner].parts.emplace_back(model);
    part.ids.reserve(counts[owner]);
    part.values.reserve(counts[owner] * part.floats_per_id());
  }
}

absl::Status ChangeSet::Commit() && {
  std::vector<std::pair<Shard*, Change*>> work;
  for (size_t owner = 0; owner < changes_.size(); ++owner) {
    if (changes_[owner].parts.empty()) continue;
    Shard& shard = *space_.shards()[owner];
    if (shard.HasForgotten(changes_[owner].request)) {
      return absl::AbortedError(
          absl::StrFormat("writer %d has been idle for too long; open a new writer",
                          changes_[owner].request.writer));
    }
    work.emplace_back(&shard, &changes_[owner]);
  }
  for (const auto& [shard, change] : work) {
    RETURN_IF_ERROR(PartlyApplied(*shard, shard->Apply(std::move(*change))));
  }
  for (const auto& [shard, change] : work) RETURN_IF_ERROR(PartlyApplied(*shard, shard->Settle()));
  return absl::OkStatus();
}

}  // namespace embank
