// A thin client of etcd, whose interface does not expose gRPC.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace etcdserverpb {
class TxnRequest;
class TxnResponse;
}  // namespace etcdserverpb

namespace embank {

struct EtcdOptions {
  std::vector<std::string> endpoints;  // HOST:PORT each.
  // PEM files. With any of them, the client speaks TLS.
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  // Both or neither. The file is read again at each login, so the password may change.
  std::string user;
  std::string password_file;
};

// The client uses one endpoint until that fails, and logs in again whenever etcd rejects its token.
// etcd_errors.h describes the errors. Thread-safe.
class EtcdClient {
 public:
  struct Lease {
    int64_t id = 0;
    absl::Duration time;  // Zero if it has ended.
  };

  // Does not connect yet. InvalidArgument: a file cannot be read.
  static absl::StatusOr<std::shared_ptr<EtcdClient>> Make(const EtcdOptions& options);
  virtual ~EtcdClient() = default;

  // FailedPrecondition: a member runs a release of etcd that is too old. Members that do not report
  // their version pass.
  virtual absl::Status CheckVersions() = 0;

  // A read-only transaction is linearizable, and is retried on each endpoint. A transaction that
  // writes is sent only once, and may take effect even if the call fails.
  virtual absl::Status Transact(const etcdserverpb::TxnRequest& request,
                                etcdserverpb::TxnResponse& response) = 0;
  // The same, but even a read tries only one endpoint.
  virtual absl::Status TransactOnce(const etcdserverpb::TxnRequest& request,
                                    etcdserverpb::TxnResponse& response,
                                    absl::Duration timeout) = 0;

  virtual absl::StatusOr<Lease> Grant(absl::Duration time) = 0;
  virtual absl::StatusOr<Lease> KeepAlive(int64_t lease, absl::Duration timeout) = 0;
  virtual absl::Status Revoke(int64_t lease) = 0;
  // Rounded down to whole seconds, and zero for a lease that has ended.
  virtual absl::StatusOr<absl::Duration> TimeLeft(int64_t lease, absl::Duration timeout) = 0;

  // Calls `on_change` once the watch is established, and then after changes to keys in
  // [first, end). Returns when the watch breaks, and after some seconds in any case. A caller that
  // rereads the keys in each `on_change`, and calls Watch again when it returns, misses no change,
  // even if etcd has compacted its history.
  virtual void Watch(const std::string& first, const std::string& end,
                     absl::FunctionRef<void()> on_change) = 0;
  // Ends the watch, and makes later ones return at once.
  virtual void StopWatching() = 0;
};

}  // namespace embank
