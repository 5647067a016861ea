// Memory for cached rows and their indexes, in pages of one size. Any table can reuse a page that
// another has freed, so used_bytes() is the memory really in use. Tables with few rows share pages.

#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "storage/base/mutex.h"

namespace embank {

// Thread-safe. The pool grows on demand, and CacheBudget limits its use. It must outlive its pages.
class PagePool {
 public:
  static constexpr size_t kPageBytes = size_t{64} << 10;
  static constexpr size_t kLeastBytes = kPageBytes / 64;

  PagePool() = default;
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  // `bytes` is a power of two from kLeastBytes to kPageBytes. The contents are arbitrary.
  std::byte* Allocate(size_t bytes) ABSL_LOCKS_EXCLUDED(mu_);
  void Free(std::byte* block, size_t bytes) ABSL_LOCKS_EXCLUDED(mu_);

  size_t used_bytes() const { return used_pages_.load(std::memory_order_relaxed) * kPageBytes; }

 private:
  // The pages that are cut into blocks of one size and have some free, with a bit for each of
  // those.
  using SharedPages = std::map<std::byte*, uint64_t>;

  std::byte* TakePage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  SharedPages& SharedPagesOf(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  std::atomic<size_t> used_pages_ = 0;
  Mutex mu_;
  std::vector<void*> mappings_ ABSL_GUARDED_BY(mu_);
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(mu_);
  std::array<SharedPages, 6> shared_ ABSL_GUARDED_BY(mu_);
};

// A list of blocks from a pool, which it frees. The first may be small ones of one size.
class PageList {
 public:
  explicit PageList(PagePool& pool) : pool_(pool) {}
  PageList(const PageList&) = delete;
  PageList& operator=(const PageList&) = delete;
  ~PageList() { Clear(); }

  std::byte* operator[](size_t index) const { return blocks_[index]; }
  size_t size() const { return blocks_.size(); }
  size_t bytes() const { return bytes_; }

  std::byte* Add(size_t bytes);
  void RemoveLast();
  void Clear();

 private:
  PagePool& pool_;
  std::vector<std::byte*> blocks_;
  size_t bytes_ = 0;
  uint32_t small_blocks_ = 0;
  uint32_t small_bytes_ = 0;
};

}  // namespace embank
