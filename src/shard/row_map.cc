#include "src/shard/row_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <new>
#include <optional>

#include "src/table/limits.h"

namespace embank {
namespace {

// GuessAll takes this many ids through each of its stages before the next stage.
constexpr size_t kIdsPerRun = 256;
constexpr size_t kRowsAhead = 16;
constexpr int kSecondLevelCache = 2;

constexpr size_t RowBytes(size_t words) {
  return (sizeof(Row) + words * sizeof(float) + alignof(Row) - 1) / alignof(Row) * alignof(Row);
}

}  // namespace

RowMap::RowMap(PagePool& pool, size_t words_per_row)
    : words_per_row_(words_per_row),
      row_bytes_(RowBytes(words_per_row)),
      rows_per_page_(PagePool::kPageBytes / row_bytes_),
      small_pages_(PagePool::kPageBytes /
                   std::bit_ceil(std::max(row_bytes_, PagePool::kLeastBytes))),
      rows_per_small_page_(rows_per_page_ / small_pages_),
      row_pages_(pool),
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
  std::array<RowIndex<>::Search, kIdsPerRun> searches;  // NOLINT(*-member-init)
  for (size_t first = 0; first < ids.size(); first += kIdsPerRun) {
    const size_t count = std::min(kIdsPerRun, ids.size() - first);
    for (size_t i = 0; i < count; ++i) {
      searches[i] = index_.SearchFor(ids[first + i]);
      index_.Prefetch(searches[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      const std::optional<RowSlot> slot = index_.Guess(searches[i]);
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

void RowMap::PrefetchAll(std::span<const int64_t> ids, std::span<const uint32_t> indexes) const {
  if (size_ == 0) return;
  for (const uint32_t i : indexes) index_.Prefetch(index_.SearchFor(ids[i]));
}

Row* RowMap::Insert(int64_t id) {
  if (5 * (size_ + 1) > 4 * index_.buckets()) Reindex(index_.bytes() * 4 / 3 + 1);
  const RowSlot slot = SlotAt(size_++);
  if (slot.place == 0)
    row_pages_.Add(PagePool::kPageBytes / (slot.page < small_pages_ ? small_pages_ : 1));
  index_.Add(id, slot);
  return new (RowIn(slot)) Row{.id = id};
}

void RowMap::EraseAt(size_t position) {
  const RowSlot erased = SlotAt(position);
  index_.Remove(RowIn(erased)->id, erased, [this](RowSlot slot) { return RowIn(slot)->id; });
  const RowSlot last = SlotAt(--size_);
  if (last != erased) {
    index_.Move(RowIn(last)->id, last, erased);
    std::memcpy(static_cast<void*>(RowIn(erased)), RowIn(last), row_bytes_);
  }
  if (last.place == 0) row_pages_.RemoveLast();
  if (size_ == 0) {
    Clear();
  } else if (index_.bytes() > PagePool::kLeastBytes && 4 * size_ < index_.buckets()) {
    Reindex(index_.bytes() / 2);
  }
}

void RowMap::Clear() {
  size_ = 0;
  row_pages_.Clear();
  index_.Reset(0);
}

void RowMap::Reindex(size_t bytes) {
  constexpr size_t kPage = PagePool::kPageBytes;
  // The index is rebuilt from the rows, so the old index can be freed before the new one is built.
  index_.Reset(bytes < kPage ? std::bit_ceil(std::max(bytes, PagePool::kLeastBytes))
                             : (bytes + kPage - 1) / kPage * kPage);
  // Rows and buckets are each prefetched a stage ahead.
  for (size_t position = 0; position < size_; ++position) {
    if (position + 2 * kRowsAhead < size_) {
      __builtin_prefetch(At(position + 2 * kRowsAhead));
      index_.Prefetch(index_.SearchFor(At(position + kRowsAhead)->id));
    }
    const RowSlot slot = SlotAt(position);
    index_.Add(RowIn(slot)->id, slot);
  }
}

}  // namespace embank
