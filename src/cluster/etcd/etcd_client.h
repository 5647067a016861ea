// A thin client of etcd. It keeps gRPC to itself.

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
};

// It stays with one endpoint until that fails. Errors are Unavailable, or ResourceExhausted if etcd
// is past its quota. Thread-safe.
class EtcdClient {
 public:
  struct Lease {
    int64_t id = 0;
    absl::Duration time;  // Zero if it has ended.
  };

  // Reaches no endpoint yet. InvalidArgument: a file cannot be read.
  static absl::StatusOr<std::shared_ptr<EtcdClient>> Make(const EtcdOptions& options);
  virtual ~EtcdClient() = default;

  // One that only reads tries every endpoint. Any other is sent once, and may take effect though it
  // fails.
  virtual absl::Status Transact(const etcdserverpb::TxnRequest& request,
                                etcdserverpb::TxnResponse& response) = 0;

  virtual absl::StatusOr<Lease> Grant(absl::Duration time) = 0;
  virtual absl::StatusOr<Lease> KeepAlive(int64_t lease, absl::Duration timeout) = 0;
  virtual absl::Status Revoke(int64_t lease) = 0;

  // Calls `ring` when the watch stands, and then after changes to keys in [first, end). Returns
  // when that cannot be relied on any more, and after some seconds in any case. So whoever reads at
  // each ring, and watches again, misses nothing, whatever etcd has compacted.
  virtual void Watch(const std::string& first, const std::string& end,
                     absl::FunctionRef<void()> ring) = 0;
  // Ends the watch, and makes later ones return at once.
  virtual void StopWatching() = 0;
};

}  // namespace embank
