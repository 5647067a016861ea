#include "src/server/stall.h"

#include "src/monitoring/resident_memory.h"
#include "src/server/server_state.h"
#include "src/table/limits.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestStallOfOthers = absl::Seconds(2);
// Each call by gRPC holds a thread, of which there are a third more than this.
constexpr int64_t kManyCalls = 768;
constexpr absl::Duration kLongestStallAmongMany = absl::Milliseconds(200);
// Memory is short when less than this is left of the process's allowance.
constexpr uint64_t kSpareBytes = 30 * kMiB;
// A message of its announced size has arrived by then on any network that is fit for training.
constexpr absl::Duration kLatency = absl::Milliseconds(10);
constexpr uint64_t kLeastBytesPerSecond = 10 * kMiB;

}  // namespace

bool Stall::IsOverdue(const ServerState& state, absl::Duration waited) const {
  if (waited > longest) return true;
  if (waited > kLongestStallOfOthers && gate != nullptr && gate->has_waiters()) return true;
  if (waited > kLongestStallAmongMany && state.calls_in_flight > kManyCalls) return true;
  return announced_bytes && 2 * *announced_bytes < kMaxMessageBytes &&
         waited > kLatency + absl::Seconds(*announced_bytes) / kLeastBytesPerSecond &&
         ResidentBytes() + kSpareBytes > state.plan.process_bytes();
}

}  // namespace embank
