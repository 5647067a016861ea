// Rows of one width, packed into pool pages behind a hash index.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "src/shard/page_pool.h"
#include "src/shard/row.h"

namespace embank {

// The rows stay dense: erasing one moves the last into its place, so pages go back to the pool as
// the map shrinks. Nothing else moves a row. Const methods may run concurrently.
class RowMap {
 public:
  RowMap(PagePool& pool, size_t floats_per_row);

  // Null if there is no such row.
  Row* Find(int64_t id) const;

  // For each id, null if it has no row, and otherwise nearly always its own. It reads no row, so
  // that a Reader can load each one whole.
  void GuessAll(std::span<const int64_t> ids, std::span<Row*> rows) const;

  // Takes guesses in turn, with that many floats of the next ones on their way from memory.
  class Reader {
   public:
    Reader(const RowMap& map, std::span<Row* const> guesses, size_t floats)
        : map_(map),
          guesses_(guesses),
          bytes_(std::min(sizeof(Row) + floats * sizeof(float), kMostPrefetchedBytes)),
          ahead_(std::clamp<size_t>(kBytesInFlight / (bytes_ + kLineBytes), 4, 24)) {
      for (size_t i = 0; i < ahead_; ++i) Prefetch(i);
    }

    // The row of the id that the next guess is for, or null.
    Row* Next(int64_t id) {
      Prefetch(next_ + ahead_);
      Row* guess = guesses_[next_++];
      return guess == nullptr || guess->id == id ? guess : map_.Find(id);
    }

   private:
    static constexpr size_t kLineBytes = 64;
    static constexpr size_t kMostPrefetchedBytes = 1024;
    static constexpr size_t kBytesInFlight = 4096;
    static constexpr int kSecondLevel = 2;  // That cache can await more lines than the first.

    // GCC takes a function that only prefetches to do nothing, unless it is inlined first.
    [[gnu::always_inline]] void Prefetch(size_t i) const {
      if (i >= guesses_.size() || guesses_[i] == nullptr) return;
      const char* row = reinterpret_cast<const char*>(guesses_[i]);
      for (size_t at = 0; at < bytes_; at += kLineBytes)
        __builtin_prefetch(row + at, 0, kSecondLevel);
      __builtin_prefetch(row + bytes_ - 1, 0, kSecondLevel);
    }

    const RowMap& map_;
    std::span<Row* const> guesses_;
    size_t bytes_;
    size_t ahead_;
    size_t next_ = 0;
  };

  // Find for each id, with their cache misses overlapping.
  void FindAll(std::span<const int64_t> ids, std::span<Row*> rows) const;

  // Adds a row that is not there yet, with a new header and arbitrary values.
  Row* Insert(int64_t id);

  // Positions run from 0 to size() - 1.
  Row* At(size_t position) const { return RowIn(SlotAt(position)); }
  void EraseAt(size_t position);

  void Clear();

  size_t size() const { return size_; }
  size_t floats_per_row() const { return floats_per_row_; }
  size_t bytes() const { return (row_pages_.size() + index_pages_.size()) * PagePool::kPageBytes; }

 private:
  // The index is probed linearly. A bucket keeps enough of its id's hash to find its home again.
  struct Bucket {
    uint32_t hash = 0;  // Odd; zero marks an empty bucket.
    uint32_t slot = 0;  // The row's page, then kPlaceBits for its place in the page.
  };
  static constexpr int kPlaceBits = 12;
  static constexpr size_t kBucketsPerPage = PagePool::kPageBytes / sizeof(Bucket);

  uint32_t SlotAt(size_t position) const;
  Row* RowIn(uint32_t slot) const;
  size_t buckets() const { return index_pages_.size() * kBucketsPerPage; }
  Bucket& BucketAt(size_t index) const;
  size_t HomeOf(uint32_t hash) const { return (hash * buckets()) >> 32; }
  size_t After(size_t index) const { return index + 1 == buckets() ? 0 : index + 1; }
  // The bucket that holds `id`, or else the empty one that ends the search for it.
  size_t Probe(int64_t id) const;
  void Index(uint32_t hash, uint32_t slot);
  void Unindex(size_t hole);
  void Reindex(size_t pages);

  PagePool& pool_;
  size_t floats_per_row_;
  size_t row_bytes_;
  size_t rows_per_page_;
  size_t size_ = 0;
  std::vector<PagePool::Page> row_pages_;
  std::vector<PagePool::Page> index_pages_;
};

}  // namespace embank
