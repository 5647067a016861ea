#include "src/shard/row_store.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "src/table/exact_math.h"
#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// What a shard keeps of a table besides its rows: an Entry, a definition, and their places in maps.
constexpr uint64_t kBytesPerTable = 2048;

std::vector<uint32_t> IndexesOfNull(std::span<Row* const> rows) {
  std::vector<uint32_t> indexes;
  for (uint32_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == nullptr) indexes.push_back(i);
  }
  return indexes;
}

}  // namespace

RowStore::RowStore(LocalDb& db, CacheBudget& budget, const std::vector<TableState>& tables)
    : db_(db), budget_(budget) {
  const MutexLock lock(&mu_);
  for (const TableState& state : tables) {
    Entry& entry = FindOrAdd(state.table);
    entry.state = state;
    Recount(entry);
  }
}

RowStore::Entry::Entry(const std::shared_ptr<const Table>& table, CacheBudget& budget)
    : state{table, {}},
      caches(budget.pool(), table->packing().words()),
      own_memory(budget.Charge(kBytesPerTable)) {}

absl::Status RowStore::WrongWidth(const Table& table) const {
  return absl::DataLossError(
      absl::StrFormat("%s: %s holds rows of another width; restore the store from a backup",
                      TableLabel(table.name()), db_.folder()));
}

RowStore::Entry* RowStore::Find(uint32_t table) const {
  const auto found = tables_.find(table);
  return found == tables_.end() ? nullptr : found->second.get();
}

RowStore::Entry& RowStore::FindOrAdd(const std::shared_ptr<const Table>& table) {
  std::unique_ptr<Entry>& entry = tables_[table->number()];
  if (!entry) {
    entry = std::make_unique<Entry>(table, budget_);
    entry->state.facts.has_readers = watched_.erase(table->number()) > 0;
  }
  return *entry;
}

absl::Status RowStore::Read(const Table& table, const RowRead& read) {
  const bool lookup = read.kind != RowRead::Kind::kBulk;
  const size_t floats = read.FloatsPerRow(table);
  const RowPacking& packing = table.packing();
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
      RowMap::Reader ahead(cached, rows, packing.WordsFor(floats));
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i] = ahead.Next(read.ids[i]);
        if (rows[i] == nullptr) continue;
        if (rows[i]->erased) {
          absent.push_back(i);
          continue;
        }
        if (floats > 0) packing.Unpack(rows[i]->values(), out(i));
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
    ASSIGN_OR_RETURN(fetched, Fetch(table, RowKind::kRow, read.ids, std::move(missing),
                                    !lookup || read.is_dense));
  }
  const char* stored = fetched.values.data();
  for (const uint32_t i : fetched.found) {
    if (floats > 0) packing.Unpack(stored + Row::kStoredHeaderBytes, out(i));
    if (!read.counts.empty())
      read.counts[read.places[i]] = Row::HeaderIn(read.ids[i], stored).count;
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
    if (entry != nullptr) Admit(*entry, RowKind::kRow, read.ids, fetched, rows);
  }
  return absl::OkStatus();
}

absl::Status RowStore::Preview(const Change& change, const Change::Part& part,
                               const RowRead& read) {
  const StandardArithmetic arithmetic;
  const Change::Part steps = StepsFor(read.ids, part);
  if (steps.ids.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(GatherFor(steps, /*was_preloaded=*/true).status());
  const Table& table = *part.table;
  TableCaches copies(budget_.pool(), table.packing().words());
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
  std::vector<int64_t> unused;
  ApplyPart(change, steps, {}, {std::vector<Row*>(steps.ids.size()), DeriveGradients(steps)},
            copies, unused);
  for (size_t i = 0; i < read.ids.size(); ++i) {
    const Row* row = copies[RowKind::kRow].Find(read.ids[i]);
    if (row == nullptr) continue;
    table.packing().Unpack(row->values(),
                           read.out.subspan(read.places[i] * table.dim(), table.dim()));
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
    Row::AppendStored(value, stored_bytes, fetched.values);
    fetched.found.push_back(missing[k]);
    found[k] = true;
  };
  RETURN_IF_ERROR(in_bulk ? db_.GetRun(views, take) : db_.Get(views, take));
  if (fetched.values.size() != fetched.found.size() * stored_bytes) return WrongWidth(table);
  for (size_t k = 0; k < missing.size(); ++k) {
    if (!found[k]) fetched.absent.push_back(missing[k]);
  }
  return fetched;
}

void RowStore::Admit(Entry& entry, RowKind kind, std::span<const int64_t> ids,
                     const Fetched& fetched, std::span<Row*> rows) {
  RowCache& cache = entry.caches[kind];
  const size_t stored_bytes = StoredBytes(*entry.state.table, kind);
  cache.rows().PrefetchAll(ids, fetched.found);
  for (size_t k = 0; k < fetched.found.size(); ++k) {
    const uint32_t i = fetched.found[k];
    rows[i] = cache.rows().Find(ids[i]);
    if (rows[i] != nullptr) continue;
    rows[i] = cache.Insert(ids[i]);
    std::memcpy(rows[i]->stored(), &fetched.values[k * stored_bytes], stored_bytes);
  }
  Recount(entry);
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
  Admit(FindOrAdd(table), kind, ids, fetched, rows);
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
    TableFacts& facts = entry.state.facts;
    std::vector<int64_t> changed;
    added[i] = ApplyPart(change, part, facts, prepared[i], entry.caches, changed);
    facts.Add(added[i]);
    if (facts.has_readers && added[i].version > 0)
      recent_.Add(part.table->number(), facts.version, std::move(changed));
    EMBANK_INVARIANT(
        std::cmp_less_equal(entry.caches[RowKind::kRow].size(), entry.state.facts.rows),
        TableLabel(part.table->name()), " has ", entry.caches[RowKind::kRow].size(),
        " rows in the cache and ", entry.state.facts.rows, " in all");
    applied_ids_ += part.ids.size();
    Recount(entry);
  }
  return added;
}

void RowStore::Sweep() {
  const MutexLock lock(&mu_);
  for (const auto& [number, entry] : tables_) {
    for (const RowKind kind : kRowKinds) entry->caches[kind].Sweep();
    Recount(*entry);
  }
}

void RowStore::Drop(uint32_t table) {
  const MutexLock lock(&mu_);
  watched_.erase(table);
  recent_.Drop(table);
  Entry* entry = Find(table);
  if (entry == nullptr) return;
  SetSizes(*entry, {});
  tables_.erase(table);
  dropped_.push_back(table);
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

void RowStore::Recount(Entry& entry) {
  Sizes sizes;
  for (const RowKind kind : kRowKinds) {
    const RowCache& cache = entry.caches[kind];
    sizes.clean_bytes += cache.clean_bytes();
    sizes.unwritten_bytes += cache.unwritten_bytes();
    sizes.unwritten_rows += cache.unwritten_rows();
    const int64_t uncached = entry.state.facts.entries(kind) - static_cast<int64_t>(cache.size());
    sizes.uncached_bytes += std::max<int64_t>(uncached, 0) * cache.rows().bytes_per_row();
  }
  SetSizes(entry, sizes);
}

void RowStore::SetSizes(Entry& entry, const Sizes& sizes) {
  const Sizes before = std::exchange(entry.counted, sizes);
  clean_bytes_ += sizes.clean_bytes - before.clean_bytes;
  unwritten_bytes_ += sizes.unwritten_bytes - before.unwritten_bytes;
  unwritten_rows_ += sizes.unwritten_rows - before.unwritten_rows;
  uncached_bytes_ += sizes.uncached_bytes - before.uncached_bytes;
}

}  // namespace embank
