// The part of Shard that applies the entries of a journal again.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/shard/journal_reading.h"
#include "src/shard/replay_cost.h"
#include "src/shard/shard.h"
#include "storage/base/status.h"
#include "storage/base/thread.h"
#include "storage/rocksdb/db_env.h"

namespace embank {
namespace {

constexpr uint64_t kMostBatchBytes = 64 * kMiB;
constexpr uint64_t kCacheBytesPerBatchByte = 16;
constexpr size_t kBytesPerFetch = kMiB;
// If the entries name at least one row in this many, their table is scanned for them.
constexpr size_t kRowsPerDenseId = 16;
// For a short journal, the rest of the rows are read while the shard serves.
constexpr uint64_t kLeastFetchesForScan = 16'384;

}  // namespace

SpanReading Shard::ReadingOf(const JournalSpan& span, const NamespaceInfo& namespace_info) {
  return {
      span, std::bind_front(&Shard::Foresee, this),
      [this, &namespace_info](absl::string_view entry) { return Replay(entry, namespace_info); }};
}

void Shard::ReplaySpans(const ShardContext& context, std::span<SpanReading> readings, bool peeks) {
  const uint64_t batch_bytes =
      std::min(kMostBatchBytes, context.cache.limit_bytes() / kCacheBytesPerBatchByte);
  ReadSpans(context.drives, context.catalog, {context.accept_lost_tail, batch_bytes, peeks},
            readings);
}

void Shard::Foresee(std::span<const absl::string_view> entries, bool are_last) {
  // Failures are left to the replay, which meets them too if they matter.
  if (rows_.uncached_bytes() == 0) return;
  std::map<uint32_t, std::vector<int64_t>> ids_by_table;
  for (const absl::string_view entry : entries) DecodeIds(entry, ids_by_table).IgnoreError();
  uint64_t fetches = rows_.counters().misses;
  for (auto& [number, ids] : ids_by_table) {
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    fetches += ids.size();
  }
  // A journal that goes on is taken to do so for as long again.
  CacheBudget& cache = context_.cache;
  if (!are_last && fetches >= kLeastFetchesForScan &&
      rows_.uncached_bytes() <= cache.free_bytes() &&
      replay_cost::OfScanning(rows_.uncached_bytes()) <= replay_cost::OfFetching(2 * fetches)) {
    while (cache.free_bytes() > 0 && rows_.Warm().value_or(false)) {
    }
    return;
  }
  // Rows that are fetched too far ahead would be evicted before their turn.
  uint64_t room = cache.limit_bytes() / (4 * CoreCount());
  const ReadingOnce once;
  for (const auto& [number, ids] : ids_by_table) {
    const auto [table, facts] = rows_.state(number);
    if (!table) continue;
    const size_t row_bytes = sizeof(Row) + table->packing().words() * sizeof(float);
    const size_t run = std::min<uint64_t>(kBytesPerFetch, room / 4) / row_bytes + 1;
    RowRead read{.kind = RowRead::Kind::kPrefetch,
                 .is_dense = std::cmp_greater_equal(ids.size() * kRowsPerDenseId, facts.rows)};
    for (size_t first = 0; first < ids.size(); first += run) {
      read.ids = std::span(ids).subspan(first, std::min(run, ids.size() - first));
      const uint64_t bytes = read.ids.size() * row_bytes;
      if (bytes > room || !cache.MakeRoom().ok() || !rows_.Read(*table, read).ok()) return;
      room -= bytes;
    }
  }
}

absl::Status Shard::Replay(absl::string_view entry, const NamespaceInfo& namespace_info) {
  const auto resolve =
      [&](uint32_t number,
          const std::string& definition) -> absl::StatusOr<std::shared_ptr<const Table>> {
    if (namespace_info.is_dropped(number)) return nullptr;
    if (!definition.empty()) return Table::Parse(number, definition);
    if (auto table = rows_.state(number).table) return table;
    return absl::DataLossError(absl::StrFormat(
        "table number %d was never defined; restore the store from a backup", number));
  };
  // A commit may define a table that the change refers to.
  ASSIGN_OR_RETURN(const Decisions decisions, DecodeDecisions(entry));
  RETURN_IF_ERROR(ReplayDecisions(decisions));
  ASSIGN_OR_RETURN(Change change, DecodeChange(entry, resolve));
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const MutexLock order_lock(&order_mu_);
  const MutexLock lock(&change_mu_);
  if (!change.transaction) return ApplyInOrder(change);
  pending_.Add(std::make_shared<const Change>(std::move(change)));
  return absl::OkStatus();
}

}  // namespace embank
