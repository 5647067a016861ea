// The servers of a cluster as the drives of a DriveSet.

#pragma once

#include <map>
#include <memory>
#include <string>

#include "src/cluster/peer/peer_link.h"
#include "src/cluster/view.h"
#include "storage/base/backoff.h"
#include "storage/base/mutex.h"
#include "storage/pool/drive_monitor.h"

namespace embank {

// A server's drive is in use while the server is up and not draining, and a probe has found that it
// answers and has room.
class PeerDriveMonitor final : public DriveMonitor {
 public:
  // `own` is the drive of this server, which is called `name`.
  PeerDriveMonitor(std::shared_ptr<DriveSet> drives, std::shared_ptr<const PeerLinks> links,
                   std::string name, std::shared_ptr<Drive> own, uint64_t own_id);

  // Adds drives, takes them out of use and retires them to match the view. Never waits for a drive.
  void Follow(const ClusterView& view);

  void Probe(bool force) override;

  // How many servers are up but have not answered this server's probes for at least `duration`.
  int Unreachable(absl::Duration duration) const;

 private:
  static constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
  static constexpr absl::Duration kLongestPause = absl::Seconds(10);

  struct Member {
    size_t index = 0;
    uint64_t session = 0;  // Zero while the server is down.
    bool draining = false;
    bool probing = false;
    absl::Time joined_at;
    absl::Time next_probe;
    Backoff backoff{kShortestPause, kLongestPause};
    absl::Time unreachable_since = absl::InfiniteFuture();
  };
  // State that is shared with the probes, which run in the background and may outlive this object.
  struct State {
    Mutex mu;
    std::map<uint64_t, Member> members ABSL_GUARDED_BY(mu);  // By the id of their drive.
  };

  static void ProbeOne(DriveSet& drives, State& state, uint64_t id, DriveRef ref, uint64_t session);

  const std::shared_ptr<DriveSet> drives_;
  const std::shared_ptr<const PeerLinks> links_;
  const std::string name_;
  const std::shared_ptr<Drive> own_;
  const uint64_t own_id_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace embank
