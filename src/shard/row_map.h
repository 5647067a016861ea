// Rows of one width, packed into pool pages behind a hash index.

#pragma once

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

  // Find for each id, with their cache misses overlapping.
  void FindAll(std::span<const int64_t> ids, std::span<Row*> rows) const;

  // Adds a row that is not there yet, with a new header and arbitrary values.
  Row* Insert(int64_t id);

  // Positions run from 0 to size() - 1.
  Row* At(size_t position) const { return RowIn(SlotAt(position)); }
  void EraseAt(size_t position);

  void Clear();

  // Starts loading a row's values into the processor's cache.
  void Prefetch(const Row* row, size_t floats) const {
    const char* bytes = reinterpret_cast<const char*>(row);
    const size_t end = std::min(sizeof(Row) + floats * sizeof(float), kMostPrefetchedBytes);
    for (size_t offset = 0; offset < end; offset += 64) __builtin_prefetch(bytes + offset);
    __builtin_prefetch(bytes + end - 1);
  }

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
  static constexpr size_t kMostPrefetchedBytes = 1024;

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
