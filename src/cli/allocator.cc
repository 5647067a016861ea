#include "src/cli/allocator.h"

#ifdef EMBANK_JEMALLOC
#include <jemalloc/jemalloc.h>

#include <optional>
#include <utility>

#include "src/monitoring/resident_memory.h"
#include "storage/base/bytes.h"

// With one arena, memory that one thread frees serves every other, however many calls run at once.
// For the same reason a thread's own cache holds small blocks only.
const char* malloc_conf = "narenas:1,tcache_max:4096";
#endif

namespace embank::cli {

void TrimAllocator([[maybe_unused]] uint64_t budget_bytes) {
#ifdef EMBANK_JEMALLOC
  constexpr uint64_t kProgramBytes = 40 * kMiB;  // Code and libraries, which no budget covers.
  constexpr absl::Duration kLeastTime = absl::Seconds(1);
  constexpr ssize_t kUsualDecayMs = 10'000;
  const auto keep_freed_pages_for = [](ssize_t milliseconds) {
    mallctl("arena.0.dirty_decay_ms", nullptr, nullptr, &milliseconds, sizeof(milliseconds));
  };
  static std::optional<absl::Duration> last_over_budget;
  if (ResidentBytes() > budget_bytes + kProgramBytes) {
    if (!std::exchange(last_over_budget, Uptime())) keep_freed_pages_for(0);
  } else if (last_over_budget && Uptime() > *last_over_budget + kLeastTime) {
    last_over_budget.reset();
    keep_freed_pages_for(kUsualDecayMs);
  }
#endif
}

}  // namespace embank::cli
