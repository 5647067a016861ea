// The servers of a cluster as the drives of a DriveSet.

#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "src/cluster/peer/peer_link.h"
#include "src/cluster/view.h"
#include "storage/pool/drive_monitor.h"

namespace embank {

// A server's drive is in use while the server is up and not draining, and a probe has found that it
// answers and has room.
class ServerRoll final : public Roll {
 public:
  // `own` is the drive of this server, which is called `name`.
  ServerRoll(std::shared_ptr<DriveSet> drives, std::shared_ptr<const PeerLinks> links,
             std::string name, std::shared_ptr<Drive> own, uint64_t own_id);

  // Never waits for a drive.
  void Follow(const ClusterView& view);

  void Probe(bool insist) override;

  // How many servers are up, and yet have not answered this one for that long.
  int Unreachable(absl::Duration silence) const;

 private:
  struct Member {
    size_t index = 0;
    uint64_t session = 0;  // Zero while it is down.
    bool draining = false;
    bool probing = false;
    absl::Time joined_at;
    absl::Time next_probe;
    absl::Duration pause;
    absl::Time silent_since = absl::InfiniteFuture();
  };
  // What the probes share with this object, which they may outlive.
  struct State {
    absl::Mutex mu;
    std::map<uint64_t, Member> members ABSL_GUARDED_BY(mu);  // By the id of their drive.
  };

  static void ProbeOne(DriveSet& drives, State& state, uint64_t id, DriveSet::Holder holder,
                       uint64_t session);

  const std::shared_ptr<DriveSet> drives_;
  const std::shared_ptr<const PeerLinks> links_;
  const std::string name_;
  const std::shared_ptr<Drive> own_;
  const uint64_t own_id_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace embank
