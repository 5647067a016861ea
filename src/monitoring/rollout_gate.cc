#include "src/monitoring/rollout_gate.h"

#include "absl/strings/str_format.h"
#include "src/monitoring/cluster_report.h"
#include "src/server/server_state.h"
#include "src/monitoring/status_report.h"

namespace embank {
namespace {

constexpr absl::Duration kReadinessPoll = absl::Milliseconds(20);
// In a cluster, each look asks every server.
constexpr absl::Duration kLookInterval = absl::Milliseconds(500);

std::string ObstacleIn(const v1::Redundancy& redundancy) {
  if (redundancy.losses_survived() < redundancy.parity_drives()) {
    return absl::StrFormat("the number of losses survived is %d, and should be %d",
                           redundancy.losses_survived(), redundancy.parity_drives());
  }
  return redundancy.healing() ? "pieces are being checked and rebuilt" : "";
}

// The server is ready.
std::string FindObstacle(const ServerState& state) {
  Node* node = state.node;
  if (node == nullptr) return ObstacleIn(ReportRedundancy(*state.store));
  const v1::GetStatusResponse status = ReportCluster(*node, state.started);
  for (const v1::GetStatusResponse::Shard& shard : status.shards()) {
    if (shard.owner().empty()) return absl::StrFormat("shard %s has no owner", shard.name());
  }
  return ObstacleIn(status.redundancy());
}

}  // namespace

Settling::Settling(const ServerState& state) : thread_([this, &state] { Watch(state); }) {}

std::string Settling::obstacle() const {
  const absl::MutexLock lock(&mu_);
  return obstacle_;
}

void Settling::Watch(const ServerState& state) {
  for (absl::Duration pause; !ending_.WaitForNotificationWithTimeout(pause);) {
    pause = kReadinessPoll;
    if (!state.ready()) continue;
    pause = kLookInterval;
    std::string found = FindObstacle(state);
    const absl::MutexLock lock(&mu_);
    obstacle_ = std::move(found);
    if (obstacle_.empty()) return;
  }
}

}  // namespace embank
