// Memory for reads and writes with O_DIRECT.

#pragma once

#include <sys/mman.h>

#include <new>
#include <span>

#include "storage/base/bytes.h"

namespace embank {

// It is aligned to its size, which is a power of two.
class AlignedBuffer {
 public:
  // The size of a huge page, which the disk takes as one range.
  static constexpr size_t kMostBytes = 2 * kMiB;

  explicit AlignedBuffer(size_t size)
      : room_(static_cast<char*>(operator new(size, std::align_val_t{size})), size) {
    if (size == kMostBytes) madvise(room_.data(), size, MADV_HUGEPAGE);
  }
  AlignedBuffer(const AlignedBuffer&) = delete;
  AlignedBuffer& operator=(const AlignedBuffer&) = delete;
  ~AlignedBuffer() { operator delete(room_.data(), std::align_val_t{room_.size()}); }

  std::span<char> room() const { return room_; }

 private:
  const std::span<char> room_;
};

}  // namespace embank
