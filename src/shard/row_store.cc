#include "src/shard/row_store.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/table/exact_math.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr size_t kRowsAhead = 8;
// A write-back takes the lock for this much at a time.
constexpr size_t kWriteBackRunBytes = 64 * kKiB;
constexpr size_t kThawRunRows = 4096;

std::vector<uint32_t> IndexesOfNull(std::span<Row* const> rows) {
  std::vector<uint32_t> indexes;
  for (uint32_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == nullptr) indexes.push_back(i);
  }
  return indexes;
}

// The ids from `start` on, `count` of them at most.
std::vector<int64_t> RunOf(const RowCache::Ids& ids, size_t start, size_t count) {
  const auto first = ids.begin() + static_cast<ptrdiff_t>(start);
  return {first, first + static_cast<ptrdiff_t>(std::min(count, ids.size() - start))};
}

}  // namespace

RowStore::RowStore(LocalDb& db, CacheBudget& budget, const std::vector<TableState>& tables)
    : db_(db), budget_(budget) {
  const absl::MutexLock lock(&mu_);
  for (const TableState& state : tables) FindOrAdd(state.table).state = state;
}

RowStore::Entry* RowStore::Find(uint32_t table) const {
  const auto found = tables_.find(table);
  return found == tables_.end() ? nullptr : found->second.get();
}

RowStore::Entry& RowStore::FindOrAdd(const std::shared_ptr<const Table>& table) {
  std::unique_ptr<Entry>& entry = tables_[table->number()];
  if (!entry) {
    entry = std::make_unique<Entry>(TableState{table, {}},
                                    RowCache(budget_.pool(), table->floats_per_row()));
  }
  return *entry;
}

absl::Status RowStore::Read(const Table& table, const RowRead& read) {
  const bool lookup = read.kind == RowRead::Kind::kLookup;
  const size_t floats = lookup ? table.dim() : table.floats_per_row();
  const auto out = [&](size_t i) { return read.out.subspan(read.places[i] * floats, floats); };
  std::vector<Row*> rows(read.ids.size());
  bool all_cached = true;
  uint64_t write_backs = 0;
  {
    const absl::ReaderMutexLock lock(&mu_);
    write_backs = write_backs_;
    if (const Entry* entry = Find(table.number())) {
      all_cached = entry->all_cached();
      const RowMap& cached = entry->cache.rows();
      cached.FindAll(read.ids, rows);
      for (size_t i = 0; i < rows.size(); ++i) {
        if (i + kRowsAhead < rows.size() && rows[i + kRowsAhead] != nullptr) {
          cached.Prefetch(rows[i + kRowsAhead], floats);
        }
        if (rows[i] == nullptr) continue;
        std::copy_n(rows[i]->values(), floats, out(i).data());
        if (lookup) RowCache::Touch(*rows[i]);
      }
    }
  }
  std::vector<uint32_t> missing = IndexesOfNull(rows);
  if (lookup) hits_ += rows.size() - missing.size();
  if (missing.empty()) return absl::OkStatus();

  Fetched fetched;
  if (all_cached) {
    fetched.absent = std::move(missing);
  } else {
    if (lookup) misses_ += missing.size();
    ASSIGN_OR_RETURN(fetched, Fetch(table, read.ids, std::move(missing)));
  }
  const size_t stored_bytes = Row::StoredBytes(table.floats_per_row());
  for (size_t i = 0; i < fetched.found.size(); ++i) {
    std::memcpy(out(fetched.found[i]).data(),
                &fetched.values[i * stored_bytes + Row::kStoredHeaderBytes],
                floats * sizeof(float));
  }
  const StandardArithmetic arithmetic;
  for (const uint32_t i : fetched.absent) {
    table.Initialize(read.ids[i], out(i));
    if (!read.found.empty()) read.found[read.places[i]] = 0;
  }

  if (lookup && !fetched.found.empty() && budget_.TryMakeRoom()) {
    const absl::MutexLock lock(&mu_);
    // After a write-back, one of these rows may have been changed, stored and evicted since.
    Entry* entry = write_backs == write_backs_ ? Find(table.number()) : nullptr;
    if (entry != nullptr) Admit(*entry, read.ids, fetched, rows);
  }
  return absl::OkStatus();
}

absl::StatusOr<RowStore::Fetched> RowStore::Fetch(const Table& table, std::span<const int64_t> ids,
                                                  std::vector<uint32_t> missing) const {
  std::ranges::sort(missing, {}, [&](uint32_t i) { return ids[i]; });
  std::vector<RowKey> keys;
  keys.reserve(missing.size());
  for (const uint32_t i : missing) keys.emplace_back(table.number(), ids[i]);
  std::vector<absl::string_view> views(keys.size());
  std::ranges::transform(keys, views.begin(), &RowKey::view);

  const size_t stored_bytes = Row::StoredBytes(table.floats_per_row());
  Fetched fetched;
  std::vector<bool> found(missing.size());
  RETURN_IF_ERROR(db_.Get(views, [&](size_t k, absl::string_view value) {
    if (fetched.values.empty()) fetched.values.reserve((missing.size() - k) * stored_bytes);
    fetched.values.append(value.data(), value.size());
    fetched.found.push_back(missing[k]);
    found[k] = true;
  }));
  if (fetched.values.size() != fetched.found.size() * stored_bytes) {
    return absl::DataLossError(
        absl::StrFormat("%s: %s holds rows of another width; restore the store from a backup",
                        TableLabel(table.name()), db_.folder()));
  }
  for (size_t k = 0; k < missing.size(); ++k) {
    if (!found[k]) fetched.absent.push_back(missing[k]);
  }
  return fetched;
}

void RowStore::Admit(Entry& entry, std::span<const int64_t> ids, const Fetched& fetched,
                     std::span<Row*> rows) {
  const size_t stored_bytes = Row::StoredBytes(entry.cache.rows().floats_per_row());
  for (size_t k = 0; k < fetched.found.size(); ++k) {
    const uint32_t i = fetched.found[k];
    rows[i] = entry.cache.rows().Find(ids[i]);
    if (rows[i] != nullptr) continue;
    rows[i] = entry.cache.Insert(ids[i]);
    std::memcpy(rows[i]->stored(), &fetched.values[k * stored_bytes], stored_bytes);
  }
  Recount();
}

absl::StatusOr<std::vector<int64_t>> RowStore::ScanIds(const Table& table, int64_t first,
                                                       size_t limit) {
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(db_.Scan(RowKey(table.number(), first).view(),
                           RowKey::FirstOf(table.number() + 1).view(), limit,
                           [&](absl::string_view key, absl::string_view /*value*/) {
                             ids.push_back(RowKey::IdOf(key));
                             return absl::OkStatus();
                           }));
  int64_t last = std::numeric_limits<int64_t>::max();
  const auto keep_lowest = [&] {
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    if (ids.size() < limit) return;
    ids.resize(limit);
    last = ids.back();
  };
  keep_lowest();
  // With no write-back running, a row that RocksDB lacks is among the dirty ones.
  const absl::ReaderMutexLock lock(&mu_);
  if (const Entry* entry = Find(table.number())) {
    for (const int64_t id : entry->cache.dirty_ids()) {
      if (id < first || id > last) continue;
      ids.push_back(id);
      if (ids.size() == 2 * limit) keep_lowest();
    }
  }
  keep_lowest();
  return ids;
}

absl::StatusOr<RowStore::Prepared> RowStore::Prepare(const Change& change) {
  Prepared prepared;
  prepared.reserve(change.parts.size());
  for (const Change::Part& part : change.parts) {
    std::vector<Row*>& rows = prepared.emplace_back(part.ids.size());
    bool all_cached = true;
    {
      const absl::ReaderMutexLock lock(&mu_);
      if (const Entry* entry = Find(part.table->number())) {
        all_cached = entry->all_cached();
        entry->cache.rows().FindAll(part.ids, rows);
      }
    }
    std::vector<uint32_t> missing = IndexesOfNull(rows);
    hits_ += rows.size() - missing.size();
    if (all_cached || missing.empty()) continue;
    misses_ += missing.size();
    ASSIGN_OR_RETURN(const Fetched fetched, Fetch(*part.table, part.ids, std::move(missing)));
    const absl::MutexLock lock(&mu_);
    Admit(FindOrAdd(part.table), part.ids, fetched, rows);
  }
  return prepared;
}

void RowStore::Apply(const Change& change, const Prepared& prepared) {
  const StandardArithmetic arithmetic;
  const absl::MutexLock lock(&mu_);
  for (size_t i = 0; i < change.parts.size(); ++i) {
    const Change::Part& part = change.parts[i];
    Entry& entry = FindOrAdd(part.table);
    entry.state.table = part.table;
    entry.state.facts.Add(ApplyPart(part, change.step, prepared[i], entry.cache));
  }
  Recount();
}

RowStore::Frozen RowStore::Freeze() {
  const absl::MutexLock lock(&mu_);
  Frozen frozen{.dropped = dropped_};
  for (const auto& [number, entry] : tables_) {
    if (!entry->cache.dirty_ids().empty()) frozen.ids_by_table[number] = entry->cache.Freeze();
  }
  return frozen;
}

absl::Status RowStore::WriteBack(Frozen frozen) {
  if (frozen.ids_by_table.empty() && frozen.dropped.empty()) return absl::OkStatus();
  for (auto& [number, ids] : frozen.ids_by_table) std::ranges::sort(ids);
  absl::Status written = db_.Write([&](LocalDb::Batch& batch) { return WriteRows(frozen, batch); });
  {
    const absl::MutexLock lock(&mu_);
    ++write_backs_;
    if (written.ok()) dropped_.clear();
  }
  for (const auto& [number, ids] : frozen.ids_by_table) {
    for (size_t start = 0; start < ids.size(); start += kThawRunRows) {
      const std::vector<int64_t> run = RunOf(ids, start, kThawRunRows);
      const absl::MutexLock lock(&mu_);
      Find(number)->cache.Thaw(run, written.ok());
      Recount();
    }
  }
  return written;
}

absl::Status RowStore::WriteRows(const Frozen& frozen, LocalDb::Batch& batch) {
  for (const uint32_t table : frozen.dropped) {
    RETURN_IF_ERROR(
        batch.EraseRange(RowKey::FirstOf(table).view(), RowKey::FirstOf(table + 1).view()));
  }
  std::string values;
  for (const auto& [number, ids] : frozen.ids_by_table) {
    const size_t stored_bytes = Row::StoredBytes(state(number).table->floats_per_row());
    const size_t run_rows = kWriteBackRunBytes / stored_bytes + 1;
    for (size_t start = 0; start < ids.size(); start += run_rows) {
      const std::vector<int64_t> run = RunOf(ids, start, run_rows);
      values.clear();
      {
        const absl::ReaderMutexLock lock(&mu_);
        Find(number)->cache.ReadFrozen(run, values);
      }
      for (size_t i = 0; i < run.size(); ++i) {
        RETURN_IF_ERROR(
            batch.Put(RowKey(number, run[i]).view(), {&values[i * stored_bytes], stored_bytes}));
      }
    }
  }
  return absl::OkStatus();
}

void RowStore::Sweep() {
  const absl::MutexLock lock(&mu_);
  for (const auto& [number, entry] : tables_) entry->cache.Sweep();
  Recount();
}

void RowStore::Drop(uint32_t table) {
  const absl::MutexLock lock(&mu_);
  if (tables_.erase(table) > 0) dropped_.push_back(table);
  Recount();
}

RowStore::TableState RowStore::state(uint32_t table) const {
  const absl::ReaderMutexLock lock(&mu_);
  const Entry* entry = Find(table);
  return entry != nullptr ? entry->state : TableState{};
}

std::vector<RowStore::TableState> RowStore::states() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<TableState> all;
  all.reserve(tables_.size());
  for (const auto& [number, entry] : tables_) all.push_back(entry->state);
  return all;
}

void RowStore::Recount() {
  uint64_t clean = 0;
  uint64_t unwritten = 0;
  for (const auto& [number, entry] : tables_) {
    clean += entry->cache.clean_bytes();
    unwritten += entry->cache.unwritten_bytes();
  }
  clean_bytes_ = clean;
  unwritten_bytes_ = unwritten;
}

}  // namespace embank
