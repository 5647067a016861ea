#include "src/shard/page_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <bit>
#include <memory>
#include <new>

namespace embank {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kChunkBytes = 16 * kHugePageBytes;
constexpr size_t kMappingBytes = kChunkBytes + kHugePageBytes;  // With room to align the chunk.

// A bit for each block of that size in a page.
uint64_t AllBlocks(size_t bytes) { return ~uint64_t{0} >> (64 - PagePool::kPageBytes / bytes); }

}  // namespace

PagePool::~PagePool() {
  for (void* mapping : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(mapping, kMappingBytes);
    munmap(mapping, kMappingBytes);
  }
}

std::byte* PagePool::TakePage() {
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
  std::byte* const page = free_.back();
  free_.pop_back();
  ++used_pages_;
  return page;
}

PagePool::SharedPages& PagePool::SharedPagesOf(size_t bytes) {
  return shared_[std::countr_zero(bytes / kLeastBytes)];
}

std::byte* PagePool::Allocate(size_t bytes) {
  const MutexLock lock(&mu_);
  std::byte* block = nullptr;
  if (bytes == kPageBytes) {
    block = TakePage();
  } else {
    SharedPages& pages = SharedPagesOf(bytes);
    if (pages.empty()) pages[TakePage()] = AllBlocks(bytes);
    // Always the lowest page, so that the others become free.
    auto& [page, free] = *pages.begin();
    block = page + std::countr_zero(free) * bytes;
    free &= free - 1;
    if (free == 0) pages.erase(pages.begin());
  }
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return block;
}

void PagePool::Free(std::byte* block, size_t bytes) {
  ASAN_POISON_MEMORY_REGION(block, bytes);
  const size_t offset = reinterpret_cast<uintptr_t>(block) % kPageBytes;
  std::byte* const page = block - offset;
  const MutexLock lock(&mu_);
  if (bytes < kPageBytes) {
    SharedPages& pages = SharedPagesOf(bytes);
    uint64_t& free_blocks = pages[page];
    free_blocks |= uint64_t{1} << (offset / bytes);
    if (free_blocks != AllBlocks(bytes)) return;
    pages.erase(page);
  }
  free_.push_back(page);
  --used_pages_;
}

std::byte* PageList::Add(size_t bytes) {
  if (bytes < PagePool::kPageBytes) {
    ++small_blocks_;
    small_bytes_ = bytes;
  }
  bytes_ += bytes;
  return blocks_.emplace_back(pool_.Allocate(bytes));
}

void PageList::RemoveLast() {
  const bool is_small = blocks_.size() == small_blocks_;
  const size_t bytes = is_small ? small_bytes_ : PagePool::kPageBytes;
  pool_.Free(blocks_.back(), bytes);
  blocks_.pop_back();
  bytes_ -= bytes;
  if (is_small) --small_blocks_;
}

void PageList::Clear() {
  while (!blocks_.empty()) RemoveLast();
  blocks_.shrink_to_fit();
}

}  // namespace embank
