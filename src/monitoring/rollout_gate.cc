#include "src/monitoring/rollout_gate.h"

#include "src/monitoring/observed_server.h"

namespace embank {
namespace {

constexpr absl::Duration kReadinessPoll = absl::Milliseconds(20);
// In a cluster, each poll asks every server.
constexpr absl::Duration kRedundancyPoll = absl::Milliseconds(500);

}  // namespace

RolloutGate::RolloutGate(const ObservedServer& server)
    : thread_([this, &server] { Watch(server); }) {}

std::string RolloutGate::obstacle() const {
  const MutexLock lock(&mu_);
  return obstacle_;
}

void RolloutGate::Watch(const ObservedServer& server) {
  for (absl::Duration pause; !ending_.WaitForNotificationWithTimeout(pause);) {
    pause = kReadinessPoll;
    if (!server.ready()) continue;
    pause = kRedundancyPoll;
    std::string found = server.deployment().RolloutObstacle();
    const MutexLock lock(&mu_);
    obstacle_ = std::move(found);
    if (obstacle_.empty()) return;
  }
}

}  // namespace embank
