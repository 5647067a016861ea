// A server's lease in etcd, and the key that tells the others that it is up.

#pragma once

#include <atomic>
#include <functional>

#include "src/cluster/options.h"
#include "src/cluster/view.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// A *session* lasts as long as one lease. When it ends the server gives its shards up, and starts a
// new one.
//
// etcd may end a lease early, and a deposed etcd leader may renew a lease that has ended, so a
// renewal alone proves nothing. After each renewal the session therefore *confirms* itself: a
// linearizable read must find that its live key exists and that its SessionRecord is not marked as
// suspected. The session may then serve for the record's grace period. So once another server has
// seen either condition fail and has waited one grace period, the session is no longer serving. See
// SessionMonitor. Thread-safe.
class Session {
 public:
  // A session is suspected when its lease has gone this long without a renewal.
  static constexpr absl::Duration kOverdue = absl::Seconds(1);

  // `on_end` is called after a session has ended, and before the next begins. `catalog` and
  // `options` must outlive this object.
  Session(EtcdCatalog& catalog, const NodeOptions& options, uint64_t drive, uint32_t boot,
          std::function<void()> on_end);
  ~Session() { stopping_.Notify(); }

  // Call this with each view that the server has applied. It begins a session if there is none, and
  // publishes the server's state and the last edit that it has seen. AlreadyExists: another server
  // with this name is up. Calls must not overlap.
  absl::Status Publish(const ClusterView& view, stored::LiveRecord::State state,
                       bool closing_shards) ABSL_LOCKS_EXCLUDED(mu_);

  // Zero between sessions.
  uint64_t id() const { return id_; }

  // Whether the session may serve: its grace period has not run out by this machine's clock, and
  // the server has applied a view since the session began. The grace period is counted from before
  // the last successful confirmation was requested.
  bool IsValid() const;

  // Ends the session now, and starts no other.
  void Leave() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  absl::Status Begin(const ClusterView& view, stored::LiveRecord live)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void End() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Renews the lease and confirms the session. Returns how long to wait before the next renewal.
  absl::Duration Renew();
  // Confirms the session, and clears the suspected mark if it is set. Returns the grace period.
  // NotFound: the session has ended.
  absl::StatusOr<absl::Duration> Confirm(uint64_t id, absl::Duration timeout);

  EtcdCatalog& catalog_;
  const NodeOptions& options_;
  const uint64_t drive_;
  const uint32_t boot_;
  const std::function<void()> on_end_;

  std::atomic<uint64_t> id_ = 0;
  std::atomic<int64_t> lease_ = 0;
  std::atomic<int64_t> ended_lease_ = 0;     // A lease that was found to have ended.
  std::atomic<int64_t> valid_until_ns_ = 0;  // Since the machine started.
  std::atomic<int64_t> published_ns_ = 0;
  std::atomic<bool> followed_ = false;
  bool refused_ = false;  // Whether etcd refused the last confirmation. Only `thread_` uses this.

  Mutex mu_;
  uint64_t began_at_ ABSL_GUARDED_BY(mu_) = 0;  // The revision at which the session began.
  uint64_t last_id_ ABSL_GUARDED_BY(mu_) = 0;   // The last session id that may have reached etcd.
  bool left_ ABSL_GUARDED_BY(mu_) = false;

  Notification stopping_;
  Thread thread_;
};

}  // namespace embank
