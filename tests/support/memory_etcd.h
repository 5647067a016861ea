// etcd's keys, revisions, leases and watches, in memory and on the engine's clock.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "src/cluster/etcd/etcd_client.h"
#include "storage/base/mutex.h"

namespace embank {

// It stands in for etcd in the simulator, and catalog_test.cc holds both to one suite. Thread-safe.
class MemoryEtcd {
 public:
  // Has `serve` run where this object lives, and fails if that takes longer than the timeout.
  using Transport =
      std::function<absl::Status(absl::Duration timeout, std::function<void()> serve)>;

  // Without a transport, the client calls this object directly. This object outlives it.
  std::shared_ptr<EtcdClient> Connect(Transport transport = nullptr);

  // Gives every lease its whole time again, as a newly elected leader does.
  void RefreshLeases() ABSL_LOCKS_EXCLUDED(mu_);
  // Ends one of the leases before its time, and returns whether there was one.
  bool EndAnyLease(uint64_t choice) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  class Client;

  struct Key {
    std::string value;
    int64_t revision = 0;
    int64_t version = 0;
    int64_t lease = 0;
  };
  struct Lease {
    absl::Duration length;
    absl::Duration ends;  // In Uptime.
  };

  absl::Status Transact(const etcdserverpb::TxnRequest& request,
                        etcdserverpb::TxnResponse& response) ABSL_LOCKS_EXCLUDED(mu_);
  EtcdClient::Lease Grant(absl::Duration length) ABSL_LOCKS_EXCLUDED(mu_);
  // The time that a lease has left, which is zero if it has ended.
  absl::Duration TimeLeft(int64_t lease, bool renew) ABSL_LOCKS_EXCLUDED(mu_);
  void Revoke(int64_t lease) ABSL_LOCKS_EXCLUDED(mu_);
  // Waits until a key in [first, end) has changed after revision `seen`, or the time is over.
  // Returns the revision of the last such change.
  int64_t AwaitChange(const std::string& first, const std::string& end, int64_t seen,
                      absl::Duration timeout) ABSL_LOCKS_EXCLUDED(mu_);

  void EndLease(int64_t lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void EndOverdueLeases() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Mutex mu_;
  int64_t revision_ ABSL_GUARDED_BY(mu_) = 1;
  int64_t last_lease_ ABSL_GUARDED_BY(mu_) = 0;
  std::map<std::string, Key> keys_ ABSL_GUARDED_BY(mu_);
  std::map<int64_t, Lease> leases_ ABSL_GUARDED_BY(mu_);
  std::multimap<int64_t, std::string> changes_ ABSL_GUARDED_BY(mu_);  // Keys by revision.
};

}  // namespace embank
