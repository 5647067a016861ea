#include "src/shard/row_map.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "src/table/limits.h"
#include "src/table/partition.h"

namespace embank {
namespace {

// Ids whose buckets are in flight together.
constexpr size_t kOverlap = 32;
constexpr size_t kUsualProbes = 3;

// The upper half, since the ids of one shard agree in their lower bits.
uint32_t HashOf(int64_t id) { return static_cast<uint32_t>(MixId(id) >> 32) | 1; }

constexpr size_t RowBytes(size_t floats) {
  return (sizeof(Row) + floats * sizeof(float) + alignof(Row) - 1) / alignof(Row) * alignof(Row);
}

}  // namespace

RowMap::RowMap(PagePool& pool, size_t floats_per_row)
    : pool_(pool),
      floats_per_row_(floats_per_row),
      row_bytes_(RowBytes(floats_per_row)),
      rows_per_page_(PagePool::kPageBytes / row_bytes_) {
  static_assert(PagePool::kPageBytes / RowBytes(0) <= 1 << kPlaceBits);
  static_assert(RowBytes(3 * kMaxDim) <= PagePool::kPageBytes);
}

uint32_t RowMap::SlotAt(size_t position) const {
  return static_cast<uint32_t>(position / rows_per_page_ << kPlaceBits | position % rows_per_page_);
}

Row* RowMap::RowIn(uint32_t slot) const {
  const size_t place = slot & ((1U << kPlaceBits) - 1);
  return reinterpret_cast<Row*>(row_pages_[slot >> kPlaceBits].get() + place * row_bytes_);
}

RowMap::Bucket& RowMap::BucketAt(size_t index) const {
  auto* page = reinterpret_cast<Bucket*>(index_pages_[index / kBucketsPerPage].get());
  return page[index % kBucketsPerPage];
}

size_t RowMap::Probe(int64_t id) const {
  const uint32_t hash = HashOf(id);
  for (size_t index = HomeOf(hash);; index = After(index)) {
    const Bucket& bucket = BucketAt(index);
    if (bucket.hash == 0 || (bucket.hash == hash && RowIn(bucket.slot)->id == id)) return index;
  }
}

Row* RowMap::Find(int64_t id) const {
  if (size_ == 0) return nullptr;
  const Bucket& bucket = BucketAt(Probe(id));
  return bucket.hash == 0 ? nullptr : RowIn(bucket.slot);
}

void RowMap::GuessAll(std::span<const int64_t> ids, std::span<Row*> rows) const {
  if (size_ == 0) {
    std::ranges::fill(rows, nullptr);
    return;
  }
  std::array<uint32_t, kOverlap> hashes{};
  for (size_t i = 0; i < ids.size() + kOverlap; ++i) {
    uint32_t& hash = hashes[i % kOverlap];
    if (i >= kOverlap) {
      size_t index = HomeOf(hash);
      while (BucketAt(index).hash != 0 && BucketAt(index).hash != hash) index = After(index);
      rows[i - kOverlap] = BucketAt(index).hash == 0 ? nullptr : RowIn(BucketAt(index).slot);
    }
    if (i < ids.size()) {
      hash = HashOf(ids[i]);
      const size_t home = HomeOf(hash);
      __builtin_prefetch(&BucketAt(home));
      __builtin_prefetch(&BucketAt(std::min(home + kUsualProbes, buckets() - 1)));
    }
  }
}

void RowMap::FindAll(std::span<const int64_t> ids, std::span<Row*> rows) const {
  GuessAll(ids, rows);
  Reader reader(*this, rows, 0);
  for (size_t i = 0; i < ids.size(); ++i) rows[i] = reader.Next(ids[i]);
}

Row* RowMap::Insert(int64_t id) {
  if (5 * (size_ + 1) > 4 * buckets()) Reindex(index_pages_.size() * 4 / 3 + 1);
  if (size_ == row_pages_.size() * rows_per_page_) row_pages_.push_back(pool_.Allocate());
  const uint32_t slot = SlotAt(size_++);
  Index(HashOf(id), slot);
  return new (RowIn(slot)) Row{.id = id};
}

void RowMap::EraseAt(size_t position) {
  Row* erased = At(position);
  Unindex(Probe(erased->id));
  const Row* last = At(--size_);
  if (last != erased) {
    BucketAt(Probe(last->id)).slot = SlotAt(position);
    std::memcpy(static_cast<void*>(erased), last, row_bytes_);
  }
  if (size_ % rows_per_page_ == 0) row_pages_.pop_back();
  if (size_ == 0) {
    Clear();
  } else if (index_pages_.size() > 1 && 4 * size_ < buckets()) {
    Reindex(index_pages_.size() / 2);
  }
}

void RowMap::Clear() {
  size_ = 0;
  row_pages_.clear();
  index_pages_.clear();
}

void RowMap::Index(uint32_t hash, uint32_t slot) {
  size_t index = HomeOf(hash);
  while (BucketAt(index).hash != 0) index = After(index);
  BucketAt(index) = {hash, slot};
}

void RowMap::Unindex(size_t hole) {
  // Pulls back each later bucket of the run whose search would otherwise end at the hole.
  const auto distance = [&](size_t from, size_t to) {
    return to >= from ? to - from : to + buckets() - from;
  };
  for (size_t index = After(hole); BucketAt(index).hash != 0; index = After(index)) {
    if (distance(HomeOf(BucketAt(index).hash), index) >= distance(hole, index)) {
      BucketAt(hole) = BucketAt(index);
      hole = index;
    }
  }
  BucketAt(hole) = {};
}

void RowMap::Reindex(size_t pages) {
  // Built from the rows, so that the old index and the new never take memory together.
  index_pages_.clear();
  while (index_pages_.size() < pages) {
    index_pages_.push_back(pool_.Allocate());
    std::memset(index_pages_.back().get(), 0, PagePool::kPageBytes);
  }
  for (size_t position = 0; position < size_; ++position) {
    Index(HashOf(At(position)->id), SlotAt(position));
  }
}

}  // namespace embank
