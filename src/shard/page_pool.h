// Memory for cached rows and their indexes, in pages of one size. Any table can reuse a page that
// another has freed, so the pool never fragments and used_bytes() is the memory really in use.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>
#include "storage/base/mutex.h"

namespace embank {

// Thread-safe. The pool grows on demand, and CacheBudget limits its use. It must outlive its pages.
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
  Mutex mu_;
  std::vector<void*> mappings_ ABSL_GUARDED_BY(mu_);
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
