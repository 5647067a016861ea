// Tells a rolling upgrade when it may go on to the next server.

#pragma once

#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace embank {

struct ServerState;

// A server has *settled* once it was ready while the redundancy of its store or cluster was full.
// That is never taken back, or one failure would take every server of a cluster out of service.
// A thread looks until then, so that no probe waits for a peer. Thread-safe.
class Settling {
 public:
  // `state` outlives this.
  explicit Settling(const ServerState& state);
  ~Settling() { ending_.Notify(); }

  // What the last look found in the way; empty once the server has settled.
  std::string obstacle() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  void Watch(const ServerState& state) ABSL_LOCKS_EXCLUDED(mu_);

  mutable absl::Mutex mu_;
  std::string obstacle_ ABSL_GUARDED_BY(mu_) = "the redundancy has not been looked at yet";
  absl::Notification ending_;
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace embank
