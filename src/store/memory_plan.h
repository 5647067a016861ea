// How --memory is divided.

#pragma once

#include <algorithm>
#include <cstdint>

#include "storage/base/bytes.h"

namespace embank {

inline constexpr uint64_t kLeastMemoryBytes = 16 * kMiB;

// The shares leave an eighth for what is not counted: lists of changed ids, the buffers of
// write-backs and compactions, and the allocator's own waste.
struct MemoryPlan {
  uint64_t total_bytes = 0;
  uint64_t row_cache_bytes = 0;
  uint64_t block_cache_bytes = 0;
  uint64_t intake_bytes = 0;  // Messages being received.
  uint64_t stream_bytes = 0;  // Messages of loads and retrieves on their way.
  uint64_t call_bytes = 0;    // Calls being worked on.

  // The most that the process takes: a tenth more, and this much for its code and threads.
  static constexpr uint64_t kProgramBytes = 100 * kMiB;
  constexpr uint64_t process_bytes() const {
    return total_bytes + total_bytes / 10 + kProgramBytes;
  }
  // The highest total whose process_bytes() is within `limit_bytes`.
  static constexpr uint64_t TotalWithin(uint64_t limit_bytes) {
    return (limit_bytes - std::min(limit_bytes, kProgramBytes)) / 11 * 10;
  }

  static constexpr MemoryPlan For(uint64_t total_bytes) {
    const uint64_t share = total_bytes / 40;
    // The stream share has a minimum, so that even with a small budget a retrieve can feed a load
    // on the same server.
    return {total_bytes, 26 * share, 4 * share, share, std::max(share, 16 * kMiB), 3 * share};
  }
};

}  // namespace embank
