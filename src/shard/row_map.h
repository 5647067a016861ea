// Rows of one width, packed into pool pages behind a hash index.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "src/shard/page_pool.h"
#include "src/shard/row.h"
#include "src/shard/row_index.h"

namespace embank {

// The rows stay dense: erasing one moves the last into its place, so pages go back to the pool as
// the map shrinks. Nothing else moves a row. Const methods may run concurrently.
class RowMap {
 public:
  RowMap(PagePool& pool, size_t words_per_row);

  // Null if there is no such row.
  Row* Find(int64_t id) const;

  // Guesses each id's row from the index alone. A guess is nearly always right, and null means that
  // the id certainly has no row. No row is read here, so that a Reader can prefetch each row whole.
  void GuessAll(std::span<const int64_t> ids, std::span<Row*> rows) const;

  // Verifies the guesses of GuessAll in order, and prefetches the header and the first `words`
  // values of the rows that come next.
  class Reader {
   public:
    Reader(const RowMap& map, std::span<Row* const> guesses, size_t words)
        : map_(map),
          guesses_(guesses),
          bytes_(std::min(sizeof(Row) + words * sizeof(float), kMostPrefetchedBytes)),
          ahead_(std::clamp<size_t>(kBytesInFlight / (bytes_ + kLineBytes), 4, 24)) {
      for (size_t i = 0; i < ahead_; ++i) Prefetch(i);
    }

    // Returns the row of `id`, which must be the id of the next guess, or null if it has none.
    Row* Next(int64_t id) {
      Prefetch(next_ + ahead_);
      Row* guess = guesses_[next_++];
      return guess == nullptr || guess->id == id ? guess : map_.Find(id);
    }

   private:
    static constexpr size_t kLineBytes = 64;
    static constexpr size_t kMostPrefetchedBytes = 1024;
    static constexpr size_t kBytesInFlight = 8192;

    // GCC removes calls to a function that only prefetches, unless the function is inlined first.
    [[gnu::always_inline]] void Prefetch(size_t i) const {
      if (i >= guesses_.size() || guesses_[i] == nullptr) return;
      const char* row = reinterpret_cast<const char*>(guesses_[i]);
      for (size_t at = 0; at < bytes_; at += kLineBytes) __builtin_prefetch(row + at);
      __builtin_prefetch(row + bytes_ - 1);
    }

    const RowMap& map_;
    std::span<Row* const> guesses_;
    size_t bytes_;
    size_t ahead_;
    size_t next_ = 0;
  };

  // Like Find for each id, but faster, because the CPU's cache misses overlap.
  void FindAll(std::span<const int64_t> ids, std::span<Row*> rows) const;

  // Speeds up a Find or Insert, soon, of the ids at these indexes.
  void PrefetchAll(std::span<const int64_t> ids, std::span<const uint32_t> indexes) const;

  // Adds a row that is not there yet, with a new header and arbitrary values.
  Row* Insert(int64_t id);

  // Positions run from 0 to size() - 1.
  Row* At(size_t position) const { return RowIn(SlotAt(position)); }
  void EraseAt(size_t position);

  void Clear();

  size_t size() const { return size_; }
  size_t words_per_row() const { return words_per_row_; }
  // With its part of the index, at most.
  size_t bytes_per_row() const { return PagePool::kPageBytes / rows_per_page_ + 14; }
  size_t bytes() const { return row_pages_.bytes() + index_.bytes(); }

 private:
  RowSlot SlotAt(size_t position) const {
    if (position < small_pages_ * rows_per_small_page_)
      return {position / rows_per_small_page_, position % rows_per_small_page_};
    position -= small_pages_ * rows_per_small_page_;
    return {small_pages_ + position / rows_per_page_, position % rows_per_page_};
  }
  Row* RowIn(RowSlot slot) const {
    return reinterpret_cast<Row*>(row_pages_[slot.page] + slot.place * row_bytes_);
  }
  void Reindex(size_t bytes);

  size_t words_per_row_;
  size_t row_bytes_;
  size_t rows_per_page_;
  // The first rows are in small pages, which together are as large as a whole one.
  size_t small_pages_;
  size_t rows_per_small_page_;
  size_t size_ = 0;
  PageList row_pages_;
  RowIndex<> index_;
};

}  // namespace embank
