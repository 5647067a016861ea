// The part of RowStore that goes through entries in the order of their ids.

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "src/shard/row_store.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/rocksdb/db_env.h"

namespace embank {
namespace {

// Warm blocks the shard's reads while it caches this much.
constexpr size_t kWarmingBytes = 512 * kKiB;

// Sorts the headers by id, keeps the last header of each id, and truncates the list to `limit`. If
// the list is then full, lowers `last` to its highest id.
void KeepLowest(std::vector<Row>& headers, size_t limit, int64_t& last) {
  std::vector<std::pair<int64_t, Row*>> order(headers.size());
  std::ranges::transform(headers, order.begin(), [](Row& row) { return std::pair(row.id, &row); });
  std::ranges::sort(order);
  std::vector<Row> kept;
  for (size_t i = 0; i < order.size() && kept.size() < limit; ++i) {
    if (i + 1 == order.size() || order[i + 1].first != order[i].first) {
      kept.push_back(*order[i].second);
    }
  }
  headers = std::move(kept);
  if (headers.size() == limit) last = headers.back().id;
}

}  // namespace

TableFacts RowStore::WatchChanges(uint32_t table) {
  if (TableFacts facts = state(table).facts; facts.has_readers) return facts;
  const MutexLock lock(&mu_);
  if (Entry* entry = Find(table)) {
    entry->state.facts.has_readers = true;
    return entry->state.facts;
  }
  watched_.insert(table);
  return {};
}

std::optional<ScannedRows> RowStore::ScanRecent(const Table& table, const RowScan& scan) const {
  if (state(table.number()).facts.version == scan.changed_after) return ScannedRows();
  return recent_.List(table.number(), scan);
}

absl::StatusOr<ScannedRows> RowStore::ScanForChanges(const Table& table, const RowScan& scan) {
  const uint64_t since = scan.changed_after.value_or(0);
  ScannedRows changed;
  // In this order, a row that is evicted meanwhile is in at least one of the lists.
  for (const RowKind kind : {RowKind::kRow, RowKind::kEviction}) {
    ASSIGN_OR_RETURN(const ScannedRows scanned, Scan(table, {kind, scan.first, scan.limit}));
    changed.last = std::min(changed.last, scanned.last);
    std::ranges::copy_if(scanned.entries, std::back_inserter(changed.entries),
                         [&](const ScannedRows::Entry& entry) { return entry.version > since; });
  }
  if (since >= state(table.number()).facts.versions_from) return changed;
  return absl::OutOfRangeError(absl::StrCat(
      TableLabel(table.name()),
      " has forgotten evictions that came after the cursor; start again without a cursor, and "
      "evict with more history_steps"));
}

absl::StatusOr<ScannedRows> RowStore::Scan(const Table& table, const RowScan& scan) {
  if (scan.changed_after) return ScanForChanges(table, scan);
  ScannedRows scanned;
  std::vector<Row> headers;
  const auto add_cached = [&](const Row& row) {
    if (row.id < scan.first || row.id > scanned.last) return;
    headers.push_back({.id = row.id,
                       .erased = row.erased,
                       .count = row.count,
                       .last_step = row.last_step,
                       .version = row.version,
                       .is_late = row.is_late});
    if (headers.size() == 2 * scan.limit) KeepLowest(headers, scan.limit, scanned.last);
  };
  bool done = true;
  {
    const ReaderMutexLock lock(&mu_);
    if (const Entry* entry = Find(table.number())) {
      const RowMap& cached = entry->caches[scan.kind].rows();
      done = entry->all_cached(scan.kind) && cached.size() <= scan.limit;
      for (size_t position = 0; done && position < cached.size(); ++position)
        add_cached(*cached.At(position));
    }
  }
  if (!done) {
    std::string stored;
    const auto add_stored = [&](absl::string_view key, absl::string_view value) {
      stored.clear();
      if (!Row::AppendStored(value, StoredBytes(table, scan.kind), stored))
        return WrongWidth(table);
      headers.push_back(Row::HeaderIn(RowKey::IdOf(key), stored.data()));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(db_.Scan(RowKey(table.number(), scan.first, scan.kind).view(),
                             RowKey::EndOf(table.number(), scan.kind).view(), scan.limit,
                             add_stored));
    if (headers.size() == scan.limit) scanned.last = headers.back().id;
    // With no write-back running, whatever RocksDB lacks is among the dirty rows.
    {
      const MutexLock lock(&mu_);
      Find(table.number())->caches[scan.kind].KeepDirtyIds();
    }
    const ReaderMutexLock lock(&mu_);
    const RowCache& cache = Find(table.number())->caches[scan.kind];
    for (const int64_t id : cache.dirty_ids()) {
      if (id >= scan.first && id <= scanned.last) add_cached(*cache.rows().Find(id));
    }
  }
  KeepLowest(headers, scan.limit, scanned.last);
  for (const Row& row : headers) {
    if (!row.erased)
      scanned.entries.push_back({row.id, row.last_step, row.count, row.version, row.is_late});
  }
  return scanned;
}

std::shared_ptr<const Table> RowStore::NextToWarm() {
  for (auto table = tables_.lower_bound(warmed_.table); table != tables_.end(); ++table) {
    const auto& [number, entry] = *table;
    for (const RowKind kind : kRowKinds) {
      if (std::pair(number, kind) < std::pair(warmed_.table, warmed_.kind) ||
          entry->all_cached(kind))
        continue;
      if (number != warmed_.table || kind != warmed_.kind) warmed_ = {number, kind};
      return entry->state.table;
    }
  }
  warmed_ = {};
  return nullptr;
}

absl::StatusOr<bool> RowStore::Warm() {
  std::shared_ptr<const Table> table;
  uint64_t write_backs = 0;
  {
    const ReaderMutexLock lock(&mu_);
    table = NextToWarm();
    write_backs = write_backs_;
  }
  if (!table) return false;
  const auto [number, kind, first] = warmed_;
  const size_t stored_bytes = StoredBytes(*table, kind);
  const size_t limit = kWarmingBytes / (stored_bytes + sizeof(Row));
  std::vector<int64_t> ids;
  Fetched fetched;
  fetched.values.reserve(limit * stored_bytes);
  const ReadingOnce once;
  RETURN_IF_ERROR(db_.Scan(RowKey(number, first, kind).view(), RowKey::EndOf(number, kind).view(),
                           limit, [&](absl::string_view key, absl::string_view value) {
                             if (!Row::AppendStored(value, stored_bytes, fetched.values))
                               return WrongWidth(*table);
                             ids.push_back(RowKey::IdOf(key));
                             return absl::OkStatus();
                           }));
  fetched.found.resize(ids.size());
  std::iota(fetched.found.begin(), fetched.found.end(), 0);
  std::vector<Row*> rows(ids.size());
  const MutexLock lock(&mu_);
  Entry* entry = Find(number);
  // As in Read, the entries may be stale. The next call reads them again.
  if (entry == nullptr || write_backs != write_backs_) return true;
  Admit(*entry, kind, ids, fetched, rows);
  if (ids.size() == limit && ids.back() != std::numeric_limits<int64_t>::max()) {
    warmed_.id = ids.back() + 1;
  } else if (kind != kRowKinds.back()) {
    warmed_ = {number, kRowKinds[static_cast<size_t>(kind) + 1]};
  } else {
    warmed_ = {number + 1};
  }
  return true;
}

}  // namespace embank
