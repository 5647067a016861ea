// The part of RowStore that writes changed rows to RocksDB.

#include <algorithm>

#include "src/shard/pacer.h"
#include "src/shard/row_store.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A write-back releases the lock after each batch of this size, so that it does not hold up
// changes.
constexpr size_t kWriteBackRunBytes = 64 * kKiB;
constexpr size_t kRowsPerRun = 1024;
constexpr uint64_t kLeastDirtyBytesPerCleanByte = 3;

// The ids from `start` on, `count` of them at most.
std::span<const int64_t> RunOf(std::span<const int64_t> ids, size_t start, size_t count) {
  return ids.subspan(start, std::min(count, ids.size() - start));
}

}  // namespace

std::vector<uint32_t> RowStore::MostlyDirtyTables() const {
  const ReaderMutexLock lock(&mu_);
  if (unwritten_bytes_ < kLeastDirtyBytesPerCleanByte * clean_bytes_) return {};
  std::vector<uint32_t> numbers;
  for (const auto& [number, entry] : tables_) {
    if (!entry->all_cached()) return {};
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
        Recount(*Find(number));
      }
    }
  }
}

RowStore::Frozen RowStore::Freeze() {
  const MutexLock lock(&mu_);
  Frozen frozen{.dropped = dropped_};
  for (const auto& [number, entry] : tables_) {
    if (!entry->all_cached()) frozen.hints = {};
    for (const RowKind kind : kRowKinds) {
      RowCache& cache = entry->caches[kind];
      if (!cache.is_wholly_unwritten()) frozen.hints.replaces_all = false;
      if (cache.has_dirty_rows()) frozen.ids[{number, kind}] = cache.Freeze();
    }
  }
  return frozen;
}

absl::Status RowStore::WriteBack(Frozen frozen) {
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
      db_.Write([&](LocalDb::Batch& batch) { return WriteRows(frozen, batch); }, frozen.hints);
  {
    const MutexLock lock(&mu_);
    ++write_backs_;
    if (written.ok()) dropped_.clear();
  }
  pacer = {};  // Starts afresh, because WriteRows has paced the write with a Pacer of its own.
  for (const auto& [owner, ids] : frozen.ids) {
    for (size_t start = 0; start < ids.size(); start += kRowsPerRun) {
      pacer.Step();
      const std::span<const int64_t> run = RunOf(ids, start, kRowsPerRun);
      const ReaderMutexLock lock(&mu_);
      Find(owner.first)->caches[owner.second].Thaw(run, written.ok());
      Recount(*Find(owner.first));
      if (written.ok()) written_rows_ += run.size();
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
      const std::span<const int64_t> run = RunOf(ids, start, run_rows);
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

}  // namespace embank
