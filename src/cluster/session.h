// A server's lease in etcd, and the key that tells the others that it is up.

#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "src/cluster/options.h"
#include "src/cluster/view.h"

namespace embank {

// A *session* lasts as long as one lease. When it ends the server's shards are free for others, and
// it starts a new one. Thread-safe.
class Session {
 public:
  // `on_end` is called after a session has ended, and before the next begins. The references
  // outlive this.
  Session(EtcdCatalog& catalog, const NodeOptions& options, uint64_t drive, uint32_t boot,
          std::function<void()> on_end);
  ~Session() { stopping_.Notify(); }

  // Takes a view that the server has followed: begins a session if there is none, and tells the
  // others of its state and of the last edit that it has seen. AlreadyExists: a server of this name
  // is up. One call at a time.
  absl::Status Tend(const ClusterView& view, stored::LiveRecord::State state)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Zero between sessions.
  uint64_t id() const { return id_; }

  // Whether the lease has time left, by this machine's clock, and a view has been followed since
  // the session began. The time is counted from before etcd's own count starts.
  bool IsValid() const;

  // Ends the session now, and starts no other.
  void Leave() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  absl::Status Begin(const ClusterView& view, stored::LiveRecord live)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void End() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Returns how long to rest.
  absl::Duration Renew();

  EtcdCatalog& catalog_;
  const NodeOptions& options_;
  const uint64_t drive_;
  const uint32_t boot_;
  const std::function<void()> on_end_;

  std::atomic<uint64_t> id_ = 0;
  std::atomic<int64_t> lease_ = 0;
  std::atomic<int64_t> ended_lease_ = 0;     // One that etcd no longer knows.
  std::atomic<int64_t> valid_until_ns_ = 0;  // Since the machine started.
  std::atomic<int64_t> tended_ns_ = 0;
  std::atomic<bool> followed_ = false;

  absl::Mutex mu_;
  uint64_t began_at_ ABSL_GUARDED_BY(mu_) = 0;  // A revision.
  uint64_t last_id_ ABSL_GUARDED_BY(mu_) = 0;   // The last that may have reached etcd.
  bool left_ ABSL_GUARDED_BY(mu_) = false;

  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace embank
