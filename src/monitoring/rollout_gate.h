// Tells a rolling upgrade when it may go on to the next server.

#pragma once

#include <string>

#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

class ObservedServer;

// A server has *settled* once it was ready while the redundancy of its store or cluster was full.
// It stays settled from then on, or one failure would take every server of a cluster out of
// service. Until then a thread polls, so that an HTTP probe never waits for a peer. Thread-safe.
class RolloutGate {
 public:
  // `server` outlives this.
  explicit RolloutGate(const ObservedServer& server);
  ~RolloutGate() { ending_.Notify(); }

  // What the last poll found in the way; empty once the server has settled.
  std::string obstacle() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  void Watch(const ObservedServer& server) ABSL_LOCKS_EXCLUDED(mu_);

  mutable Mutex mu_;
  std::string obstacle_ ABSL_GUARDED_BY(mu_) = "the redundancy has not been looked at yet";
  Notification ending_;
  Thread thread_;  // Last, so that it ends first.
};

}  // namespace embank
