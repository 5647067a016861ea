// The server's settings for jemalloc. A build with sanitizers has no jemalloc.

#pragma once

#include <cstdint>

namespace embank::cli {

// jemalloc keeps freed pages for some seconds, which spares calls their page faults. While the
// process is over its budget, this has them given back at once. Call it often, from one thread.
void TrimAllocator(uint64_t budget_bytes);

}  // namespace embank::cli
