// Memory for cached rows and their indexes, in pages of one size. What one table gives up any
// other can use, so the pool never fragments and its count is the memory really taken.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace embank {

// Thread-safe. It grows on demand and outlives its pages; CacheBudget keeps it in bounds.
class PagePool {
 public:
  static constexpr size_t kPageBytes = size_t{64} << 10;

  struct Releaser {
    PagePool* pool;
    void operator()(std::byte* page) const;
  };
  using Page = std::unique_ptr<std::byte, Releaser>;

  PagePool() = default;
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  // The contents are arbitrary.
  Page Allocate();

  size_t used_bytes() const { return used_pages_.load(std::memory_order_relaxed) * kPageBytes; }

 private:
  std::atomic<size_t> used_pages_ = 0;
  absl::Mutex mu_;
  std::vector<void*> mappings_ ABSL_GUARDED_BY(mu_);
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
