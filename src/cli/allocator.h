// The server's settings for jemalloc. A build with sanitizers has no jemalloc.

#pragma once

#include <cstdint>

namespace embank::cli {

// jemalloc keeps freed pages for some seconds, which spares calls their page faults. This gives
// them back at once if the process has outgrown its budget.
void TrimAllocator(uint64_t budget_bytes);

}  // namespace embank::cli
