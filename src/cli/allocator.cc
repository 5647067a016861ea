#include "src/cli/allocator.h"

#ifdef EMBANK_JEMALLOC
#include <jemalloc/jemalloc.h>

#include "src/monitoring/resident_memory.h"
#include "storage/base/bytes.h"

// With one arena, memory that one thread frees serves every other, however many calls run at once.
const char* malloc_conf = "narenas:1";
#endif

namespace embank::cli {

void TrimAllocator([[maybe_unused]] uint64_t budget_bytes) {
#ifdef EMBANK_JEMALLOC
  constexpr uint64_t kProgramBytes = 40 * kMiB;  // Code and libraries, which no budget covers.
  if (ResidentBytes() > budget_bytes + kProgramBytes) {
    mallctl("arena.0.purge", nullptr, nullptr, nullptr, 0);
  }
#endif
}

}  // namespace embank::cli
