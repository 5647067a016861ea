#include "src/shard/row_map.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <optional>

#include "src/table/limits.h"

namespace embank {
namespace {

// GuessAll takes this many ids through each of its stages before the next stage.
constexpr size_t kIdsPerRun = 256;
constexpr int kSecondLevelCache = 2;

constexpr size_t RowBytes(size_t floats) {
  return (sizeof(Row) + floats * sizeof(float) + alignof(Row) - 1) / alignof(Row) * alignof(Row);
}

}  // namespace

RowMap::RowMap(PagePool& pool, size_t floats_per_row)
    : pool_(pool),
      floats_per_row_(floats_per_row),
      row_bytes_(RowBytes(floats_per_row)),
      rows_per_page_(PagePool::kPageBytes / row_bytes_),
      index_(pool) {
  static_assert(PagePool::kPageBytes / RowBytes(0) <= 1 << RowSlot::kPlaceBits);
  static_assert(RowBytes(3 * kMaxDim) <= PagePool::kPageBytes);
}

Row* RowMap::Find(int64_t id) const {
  if (size_ == 0) return nullptr;
  const std::optional<RowSlot> found =
      index_.Find(id, [this](RowSlot slot) { return RowIn(slot)->id; });
  return found ? RowIn(*found) : nullptr;
}

void RowMap::GuessAll(std::span<const int64_t> ids, std::span<Row*> rows) const {
  if (size_ == 0) {
    std::ranges::fill(rows, nullptr);
    return;
  }
  // Each stage prefetches what the next reads, so that a mispredicted probe delays no cache miss.
  std::array<RowIndex<>::Search, kIdsPerRun> searches;
  std::array<std::optional<RowSlot>, kIdsPerRun> slots;
  for (size_t first = 0; first < ids.size(); first += kIdsPerRun) {
    const size_t count = std::min(kIdsPerRun, ids.size() - first);
    for (size_t i = 0; i < count; ++i) {
      searches[i] = index_.SearchFor(ids[first + i]);
      index_.Prefetch(searches[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      const std::optional<RowSlot> slot = slots[i] = index_.Guess(searches[i]);
      if (slot) __builtin_prefetch(&row_pages_[slot->page]);
    }
    for (size_t i = 0; i < count; ++i) {
      const std::optional<RowSlot> slot = slots[i];
      rows[first + i] = slot ? RowIn(*slot) : nullptr;
      // With one line of each row, many misses in the TLB overlap.
      if (slot) __builtin_prefetch(rows[first + i], 0, kSecondLevelCache);
    }
  }
}

void RowMap::FindAll(std::span<const int64_t> ids, std::span<Row*> rows) const {
  GuessAll(ids, rows);
  Reader reader(*this, rows, 0);
  for (size_t i = 0; i < ids.size(); ++i) rows[i] = reader.Next(ids[i]);
}

Row* RowMap::Insert(int64_t id) {
  if (5 * (size_ + 1) > 4 * index_.buckets()) Reindex(index_.pages() * 4 / 3 + 1);
  if (size_ == row_pages_.size() * rows_per_page_) row_pages_.push_back(pool_.Allocate());
  const RowSlot slot = SlotAt(size_++);
  index_.Add(id, slot);
  return new (RowIn(slot)) Row{.id = id};
}

void RowMap::EraseAt(size_t position) {
  const RowSlot erased = SlotAt(position);
  index_.Remove(RowIn(erased)->id, erased, [this](RowSlot slot) { return RowIn(slot)->id; });
  if (const RowSlot last = SlotAt(--size_); last != erased) {
    index_.Move(RowIn(last)->id, last, erased);
    std::memcpy(static_cast<void*>(RowIn(erased)), RowIn(last), row_bytes_);
  }
  if (size_ % rows_per_page_ == 0) row_pages_.pop_back();
  if (size_ == 0) {
    Clear();
  } else if (index_.pages() > 1 && 4 * size_ < index_.buckets()) {
    Reindex(index_.pages() / 2);
  }
}

void RowMap::Clear() {
  size_ = 0;
  row_pages_.clear();
  index_.Reset(0);
}

void RowMap::Reindex(size_t pages) {
  // The index is rebuilt from the rows, so the old index can be freed before the new one is built.
  index_.Reset(pages);
  for (size_t position = 0; position < size_; ++position) {
    const RowSlot slot = SlotAt(position);
    index_.Add(RowIn(slot)->id, slot);
  }
}

}  // namespace embank
