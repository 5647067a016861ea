#include "src/shard/row_store.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/shard/pacer.h"
#include "src/table/exact_math.h"
#include "storage/base/bytes.h"
#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A write-back releases the lock after each batch of this size, so that it does not hold up
// changes.
constexpr size_t kWriteBackRunBytes = 64 * kKiB;
constexpr size_t kRowsPerRun = 1024;
constexpr uint64_t kLeastDirtyBytesPerCleanByte = 3;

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

size_t StoredBytes(const Table& table, RowKind kind) {
  return Row::StoredBytes(kind == RowKind::kRow ? table.floats_per_row() : 0);
}

absl::Status WrongWidth(const Table& table, const LocalDb& db) {
  return absl::DataLossError(
      absl::StrFormat("%s: %s holds rows of another width; restore the store from a backup",
                      TableLabel(table.name()), db.folder()));
}

// The header in an entry's stored form.
Row HeaderOf(int64_t id, const char* stored) {
  Row header{.id = id};
  std::memcpy(header.stored(), stored, Row::kStoredHeaderBytes);
  return header;
}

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

RowStore::RowStore(LocalDb& db, CacheBudget& budget, const std::vector<TableState>& tables)
    : db_(db), budget_(budget) {
  const MutexLock lock(&mu_);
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
                                    TableCaches(budget_.pool(), table->floats_per_row()));
  }
  return *entry;
}

absl::Status RowStore::Read(const Table& table, const RowRead& read) {
  const bool lookup = read.kind != RowRead::Kind::kBulk;
  const size_t floats = read.FloatsPerRow(table);
  const auto out = [&](size_t i) { return read.out.subspan(read.places[i] * floats, floats); };
  std::vector<Row*> rows(read.ids.size());
  std::vector<uint32_t> absent;
  bool all_cached = true;
  uint64_t write_backs = 0;
  {
    const ReaderMutexLock lock(&mu_);
    write_backs = write_backs_;
    if (const Entry* entry = Find(table.number())) {
      all_cached = entry->all_cached(RowKind::kRow);
      const RowMap& cached = entry->caches[RowKind::kRow].rows();
      cached.GuessAll(read.ids, rows);
      RowMap::Reader ahead(cached, rows, floats);
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i] = ahead.Next(read.ids[i]);
        if (rows[i] == nullptr) continue;
        if (rows[i]->erased) {
          absent.push_back(i);
          continue;
        }
        std::copy_n(rows[i]->values(), floats, out(i).data());
        if (!read.counts.empty()) read.counts[read.places[i]] = rows[i]->count;
        if (lookup) RowCache::Touch(*rows[i]);
      }
    }
  }
  std::vector<uint32_t> missing = IndexesOfNull(rows);
  if (lookup) hits_ += rows.size() - missing.size();
  if (missing.empty() && absent.empty()) return absl::OkStatus();

  Fetched fetched;
  if (all_cached) {
    fetched.absent = std::move(missing);
  } else {
    if (lookup) misses_ += missing.size();
    ASSIGN_OR_RETURN(fetched, Fetch(table, RowKind::kRow, read.ids, std::move(missing), !lookup));
  }
  const char* stored = fetched.values.data();
  for (const uint32_t i : fetched.found) {
    if (floats > 0)
      std::memcpy(out(i).data(), stored + Row::kStoredHeaderBytes, floats * sizeof(float));
    if (!read.counts.empty()) read.counts[read.places[i]] = HeaderOf(read.ids[i], stored).count;
    stored += StoredBytes(table, RowKind::kRow);
  }
  const StandardArithmetic arithmetic;
  absent.insert(absent.end(), fetched.absent.begin(), fetched.absent.end());
  for (const uint32_t i : absent) {
    if (floats > 0) table.Initialize(read.ids[i], out(i));
    if (!read.found.empty()) read.found[read.places[i]] = 0;
  }

  if (lookup && !fetched.found.empty() && budget_.TryMakeRoom()) {
    const MutexLock lock(&mu_);
    // If a write-back has ended since the fetch began, a fetched row may be stale: it could have
    // been changed, written back and evicted meanwhile. The rows are then not cached.
    Entry* entry = write_backs == write_backs_ ? Find(table.number()) : nullptr;
    if (entry != nullptr) Admit(entry->caches[RowKind::kRow], read.ids, fetched, rows);
  }
  return absl::OkStatus();
}

absl::Status RowStore::Preview(const Change::Part& part, std::optional<int64_t> step,
                               const RowRead& read) {
  const StandardArithmetic arithmetic;
  const Change::Part steps = StepsFor(read.ids, part);
  if (steps.ids.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(GatherFor(steps, /*was_preloaded=*/true).status());
  const Table& table = *part.table;
  TableCaches copies(budget_.pool(), table.floats_per_row());
  {
    const ReaderMutexLock lock(&mu_);
    const Entry* entry = Find(table.number());
    for (const RowKind kind : {RowKind::kRow, RowKind::kCandidate}) {
      for (const int64_t id : steps.ids) {
        const Row* row = entry != nullptr ? entry->caches[kind].Find(id) : nullptr;
        if (row == nullptr || copies[kind].Find(id) != nullptr) continue;
        std::memcpy(copies[kind].Insert(id)->stored(), row->stored(), StoredBytes(table, kind));
      }
    }
  }
  ApplyPart(steps, step, 0, {std::vector<Row*>(steps.ids.size()), DeriveGradients(steps)}, copies);
  for (size_t i = 0; i < read.ids.size(); ++i) {
    const Row* row = copies[RowKind::kRow].Find(read.ids[i]);
    if (row == nullptr) continue;
    std::copy_n(row->values(), table.dim(), &read.out[read.places[i] * table.dim()]);
    if (!read.found.empty()) read.found[read.places[i]] = 1;
  }
  return absl::OkStatus();
}

absl::StatusOr<RowStore::Fetched> RowStore::Fetch(const Table& table, RowKind kind,
                                                  std::span<const int64_t> ids,
                                                  std::vector<uint32_t> missing,
                                                  bool in_bulk) const {
  std::ranges::sort(missing, {}, [&](uint32_t i) { return ids[i]; });
  std::vector<RowKey> keys;
  keys.reserve(missing.size());
  for (const uint32_t i : missing) keys.emplace_back(table.number(), ids[i], kind);
  std::vector<absl::string_view> views(keys.size());
  std::ranges::transform(keys, views.begin(), &RowKey::view);

  const size_t stored_bytes = StoredBytes(table, kind);
  Fetched fetched;
  std::vector<bool> found(missing.size());
  const auto take = [&](size_t k, absl::string_view value) {
    if (fetched.values.empty()) fetched.values.reserve((missing.size() - k) * stored_bytes);
    fetched.values.append(value.data(), value.size());
    fetched.found.push_back(missing[k]);
    found[k] = true;
  };
  RETURN_IF_ERROR(in_bulk ? db_.GetRun(views, take) : db_.Get(views, take));
  if (fetched.values.size() != fetched.found.size() * stored_bytes) return WrongWidth(table, db_);
  for (size_t k = 0; k < missing.size(); ++k) {
    if (!found[k]) fetched.absent.push_back(missing[k]);
  }
  return fetched;
}

void RowStore::Admit(RowCache& cache, std::span<const int64_t> ids, const Fetched& fetched,
                     std::span<Row*> rows) {
  const size_t stored_bytes = Row::StoredBytes(cache.rows().floats_per_row());
  for (size_t k = 0; k < fetched.found.size(); ++k) {
    const uint32_t i = fetched.found[k];
    rows[i] = cache.rows().Find(ids[i]);
    if (rows[i] != nullptr) continue;
    rows[i] = cache.Insert(ids[i]);
    std::memcpy(rows[i]->stored(), &fetched.values[k * stored_bytes], stored_bytes);
  }
  Recount();
}

absl::StatusOr<ScannedRows> RowStore::Scan(const Table& table, const RowScan& scan) {
  ScannedRows scanned;
  std::vector<Row> headers;
  const auto add_cached = [&](const Row& row) {
    if (row.id < scan.first || row.id > scanned.last) return;
    headers.push_back(
        {.id = row.id, .erased = row.erased, .count = row.count, .last_step = row.last_step});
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
    const auto add_stored = [&](absl::string_view key, absl::string_view value) {
      if (value.size() != StoredBytes(table, scan.kind)) return WrongWidth(table, db_);
      headers.push_back(HeaderOf(RowKey::IdOf(key), value.data()));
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
    if (!row.erased) scanned.entries.push_back({row.id, row.last_step, row.count});
  }
  return scanned;
}

absl::StatusOr<std::vector<Row*>> RowStore::Gather(const std::shared_ptr<const Table>& table,
                                                   RowKind kind, std::span<const int64_t> ids,
                                                   bool was_preloaded) {
  std::vector<Row*> rows(ids.size());
  bool all_cached = true;
  {
    const ReaderMutexLock lock(&mu_);
    if (const Entry* entry = Find(table->number())) {
      all_cached = entry->all_cached(kind);
      const RowMap& cached = entry->caches[kind].rows();
      // A wrong guess matters here only if it hides a row or a candidate that has to be fetched.
      if (all_cached && table->admit_after() == 0) {
        cached.GuessAll(ids, rows);
      } else {
        cached.FindAll(ids, rows);
      }
    }
  }
  std::vector<uint32_t> missing = IndexesOfNull(rows);
  // Preload has counted the rows that it had to look for.
  if (all_cached || !was_preloaded) hits_ += rows.size() - missing.size();
  if (all_cached || missing.empty()) return rows;
  if (!was_preloaded) misses_ += missing.size();
  ASSIGN_OR_RETURN(const Fetched fetched, Fetch(*table, kind, ids, std::move(missing), false));
  const MutexLock lock(&mu_);
  Admit(FindOrAdd(table).caches[kind], ids, fetched, rows);
  return rows;
}

absl::StatusOr<std::vector<Row*>> RowStore::GatherFor(const Change::Part& part,
                                                      bool was_preloaded) {
  ASSIGN_OR_RETURN(std::vector<Row*> rows, Gather(part.table, part.kind, part.ids, was_preloaded));
  if (part.action != Change::Action::kEvict && part.table->admit_after() > 0) {
    std::vector<int64_t> rowless;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] == nullptr || rows[i]->erased) rowless.push_back(part.ids[i]);
    }
    RETURN_IF_ERROR(Gather(part.table, RowKind::kCandidate, rowless, was_preloaded).status());
  } else if (part.action == Change::Action::kEvict && part.kind == RowKind::kRow) {
    RETURN_IF_ERROR(Gather(part.table, RowKind::kEviction, part.ids, was_preloaded).status());
  }
  return rows;
}

bool RowStore::IsWhollyCached(const Change::Part& part) const {
  const ReaderMutexLock lock(&mu_);
  const Entry* entry = Find(part.table->number());
  return entry == nullptr ||
         (entry->all_cached(RowKind::kRow) && entry->all_cached(RowKind::kCandidate) &&
          (part.action != Change::Action::kEvict || entry->all_cached(RowKind::kEviction)));
}

absl::Status RowStore::Preload(const Change& change) {
  for (const Change::Part& part : change.parts) {
    if (!IsWhollyCached(part)) RETURN_IF_ERROR(GatherFor(part, /*was_preloaded=*/false).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<RowStore::Prepared> RowStore::Prepare(const Change& change) {
  const StandardArithmetic arithmetic;
  Prepared prepared;
  prepared.reserve(change.parts.size());
  for (const Change::Part& part : change.parts) {
    ASSIGN_OR_RETURN(std::vector<Row*> rows, GatherFor(part, /*was_preloaded=*/true));
    prepared.push_back({std::move(rows), DeriveGradients(part)});
  }
  return prepared;
}

std::vector<TableFacts> RowStore::Apply(const Change& change, const Prepared& prepared) {
  const StandardArithmetic arithmetic;
  std::vector<TableFacts> added(change.parts.size());
  const MutexLock lock(&mu_);
  for (size_t i = 0; i < change.parts.size(); ++i) {
    const Change::Part& part = change.parts[i];
    Entry& entry = FindOrAdd(part.table);
    entry.state.table = part.table;
    added[i] =
        ApplyPart(part, change.step, entry.state.facts.next_step(), prepared[i], entry.caches);
    entry.state.facts.Add(added[i]);
    EMBANK_INVARIANT(
        std::cmp_less_equal(entry.caches[RowKind::kRow].size(), entry.state.facts.rows),
        TableLabel(part.table->name()), " has ", entry.caches[RowKind::kRow].size(),
        " rows in the cache and ", entry.state.facts.rows, " in all");
  }
  Recount();
  return added;
}

std::vector<uint32_t> RowStore::MostlyDirtyTables() const {
  const ReaderMutexLock lock(&mu_);
  if (unwritten_bytes_ < kLeastDirtyBytesPerCleanByte * clean_bytes_) return {};
  std::vector<uint32_t> numbers;
  for (const auto& [number, entry] : tables_) {
    for (const RowKind kind : kRowKinds) {
      if (!entry->all_cached(kind)) return {};
    }
    numbers.push_back(number);
  }
  return numbers;
}

void RowStore::CompleteDirtyRows() {
  Pacer pacer;
  for (const uint32_t number : MostlyDirtyTables()) {
    for (const RowKind kind : kRowKinds) {
      for (size_t end = std::numeric_limits<size_t>::max(); end > 0;) {
        pacer.Step();
        const MutexLock lock(&mu_);
        end = Find(number)->caches[kind].MarkRunDirty(end, kRowsPerRun);
      }
    }
  }
  const MutexLock lock(&mu_);
  Recount();
}

RowStore::Frozen RowStore::Freeze() {
  const MutexLock lock(&mu_);
  Frozen frozen{.dropped = dropped_};
  for (const auto& [number, entry] : tables_) {
    for (const RowKind kind : kRowKinds) {
      RowCache& cache = entry->caches[kind];
      if (!entry->all_cached(kind)) frozen.is_wholly_cached = frozen.has_all_entries = false;
      if (!cache.is_wholly_unwritten()) frozen.has_all_entries = false;
      if (cache.has_dirty_rows()) frozen.ids[{number, kind}] = cache.Freeze();
    }
  }
  return frozen;
}

absl::Status RowStore::WriteBack(Frozen frozen, LocalDb::WriteHints hints) {
  if (frozen.ids.empty() && frozen.dropped.empty() && !frozen.write_first) return absl::OkStatus();
  Pacer pacer;
  for (auto& [owner, ids] : frozen.ids) {
    for (size_t end = ids.empty() ? std::numeric_limits<size_t>::max() : 0; end > 0;) {
      pacer.Step();
      const ReaderMutexLock lock(&mu_);
      end = Find(owner.first)->caches[owner.second].ListFrozen(end, kRowsPerRun, ids);
    }
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  }
  absl::Status written =
      db_.Write([&](LocalDb::Batch& batch) { return WriteRows(frozen, batch); }, hints);
  {
    const MutexLock lock(&mu_);
    ++write_backs_;
    if (written.ok()) dropped_.clear();
  }
  pacer = {};  // Starts afresh, because WriteRows has paced the write with a Pacer of its own.
  for (const auto& [owner, ids] : frozen.ids) {
    for (size_t start = 0; start < ids.size(); start += kRowsPerRun) {
      pacer.Step();
      const std::vector<int64_t> run = RunOf(ids, start, kRowsPerRun);
      const ReaderMutexLock lock(&mu_);
      Find(owner.first)->caches[owner.second].Thaw(run, written.ok());
      Recount();
    }
  }
  return written;
}

absl::Status RowStore::WriteRows(const Frozen& frozen, LocalDb::Batch& batch) {
  if (frozen.write_first) RETURN_IF_ERROR(frozen.write_first(batch));
  for (const uint32_t table : frozen.dropped) {
    RETURN_IF_ERROR(
        batch.EraseRange(RowKey::FirstOf(table).view(), RowKey::FirstOf(table + 1).view()));
  }
  std::string values;
  Pacer pacer;
  for (const auto& [owner, ids] : frozen.ids) {
    const auto [number, kind] = owner;
    const size_t stored_bytes = StoredBytes(*state(number).table, kind);
    const size_t run_rows = kWriteBackRunBytes / stored_bytes + 1;
    for (size_t start = 0; start < ids.size(); start += run_rows) {
      pacer.Step();
      const std::vector<int64_t> run = RunOf(ids, start, run_rows);
      values.clear();
      std::vector<bool> erased;
      {
        const ReaderMutexLock lock(&mu_);
        erased = Find(number)->caches[kind].ReadFrozen(run, values);
      }
      for (size_t i = 0; i < run.size(); ++i) {
        const RowKey key(number, run[i], kind);
        RETURN_IF_ERROR(erased[i]
                            ? batch.Erase(key.view())
                            : batch.Put(key.view(), {&values[i * stored_bytes], stored_bytes}));
      }
    }
  }
  return absl::OkStatus();
}

void RowStore::Sweep() {
  const MutexLock lock(&mu_);
  for (const auto& [number, entry] : tables_) {
    for (const RowKind kind : kRowKinds) entry->caches[kind].Sweep();
  }
  Recount();
}

void RowStore::Drop(uint32_t table) {
  const MutexLock lock(&mu_);
  if (tables_.erase(table) > 0) dropped_.push_back(table);
  Recount();
}

RowStore::TableState RowStore::state(uint32_t table) const {
  const ReaderMutexLock lock(&mu_);
  const Entry* entry = Find(table);
  return entry != nullptr ? entry->state : TableState{};
}

std::vector<RowStore::TableState> RowStore::states() const {
  const ReaderMutexLock lock(&mu_);
  std::vector<TableState> all;
  all.reserve(tables_.size());
  for (const auto& [number, entry] : tables_) all.push_back(entry->state);
  return all;
}

void RowStore::Recount() {
  uint64_t clean = 0;
  uint64_t unwritten = 0;
  for (const auto& [number, entry] : tables_) {
    for (const RowKind kind : kRowKinds) {
      clean += entry->caches[kind].clean_bytes();
      unwritten += entry->caches[kind].unwritten_bytes();
    }
  }
  clean_bytes_ = clean;
  unwritten_bytes_ = unwritten;
}

}  // namespace embank
