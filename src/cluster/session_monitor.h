// Decides when the sessions of other servers can no longer be answering lookups.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "absl/time/time.h"
#include "src/cluster/session.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// Erases the SessionRecord of a session whose lease has ended, which frees the session's shards.
// Before that, the monitor waits for the record's grace period, counted from when it saw that the
// session could not confirm itself. To keep this wait from lengthening the failover after a crash,
// the monitor marks a session as *suspected* as soon as its lease is overdue for renewal, which
// starts the period early. A wrong suspicion is harmless, because the session clears the mark.
// Thread-safe.
class SessionMonitor {
 public:
  using ViewSource = std::function<std::shared_ptr<const ClusterView>()>;

  // `catalog` and `own` must outlive this object.
  SessionMonitor(EtcdCatalog& catalog, const Session& own, ViewSource view);
  ~SessionMonitor();

  // Call this when there is a new view.
  void Wake() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  // The Uptime at which a session was first seen unable to confirm itself, and the revision that
  // its record had then.
  struct Suspicion {
    uint64_t revision = 0;
    absl::Duration since;
  };

  void Run() ABSL_LOCKS_EXCLUDED(mu_);
  // Checks the sessions in order of id, starting after this server's own and wrapping around, and
  // stops at the first whose lease is not overdue. So each server normally checks only one other.
  void SuspectOverdue(const ClusterView& view);
  // Erases the records of ended sessions whose grace period is over. Returns the Uptime at which
  // the next one is due.
  absl::Duration EraseEnded(const ClusterView& view);

  EtcdCatalog& catalog_;
  const Session& own_;
  const ViewSource view_;
  std::map<uint64_t, Suspicion> suspicions_;  // By session id. Only `thread_` uses this.

  Mutex mu_;
  bool woken_ ABSL_GUARDED_BY(mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Thread thread_;
};

}  // namespace embank
