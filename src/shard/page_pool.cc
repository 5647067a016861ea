#include "src/shard/page_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

namespace embank {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kChunkBytes = 16 * kHugePageBytes;
constexpr size_t kMappingBytes = kChunkBytes + kHugePageBytes;  // With room to align the chunk.

}  // namespace

PagePool::~PagePool() {
  for (void* mapping : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(mapping, kMappingBytes);
    munmap(mapping, kMappingBytes);
  }
}

PagePool::Page PagePool::Allocate() {
  const MutexLock lock(&mu_);
  if (free_.empty()) {
    void* chunk =
        mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED) throw std::bad_alloc();
    mappings_.push_back(chunk);
    size_t space = kMappingBytes;
    std::align(kHugePageBytes, kChunkBytes, chunk, space);
    // Rows are read at random, and small pages would add a TLB miss to each.
    madvise(chunk, kChunkBytes, MADV_HUGEPAGE);
    for (size_t end = kChunkBytes; end > 0; end -= kPageBytes) {
      free_.push_back(static_cast<std::byte*>(chunk) + end - kPageBytes);
    }
  }
  Page page(free_.back(), Releaser{this});
  free_.pop_back();
  ++used_pages_;
  ASAN_UNPOISON_MEMORY_REGION(page.get(), kPageBytes);
  return page;
}

void PagePool::Releaser::operator()(std::byte* page) const {
  ASAN_POISON_MEMORY_REGION(page, kPageBytes);
  const MutexLock lock(&pool->mu_);
  pool->free_.push_back(page);
  --pool->used_pages_;
}

}  // namespace embank
