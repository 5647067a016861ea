// What the metrics port may know of the server that it reports on.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "src/monitoring/deployment.h"
#include "storage/base/clock.h"

namespace embank {

// The server derives its state from this, and keeps the fields current. Thread-safe.
class ObservedServer {
 public:
  virtual ~ObservedServer() = default;

  // Whether the token may see the status of all namespaces. Errors are Unauthenticated and
  // PermissionDenied.
  virtual absl::Status CheckMayViewStatus(absl::string_view token) const = 0;
  // The memory that is reserved for calls in flight.
  virtual uint64_t call_memory_bytes() const = 0;

  // Sets `store`, once, when the recovery is over. In a cluster, `node` has been set before.
  void Publish(Store& opened);

  // Whether it takes calls: the store is open, it is not stopping, and in a cluster it has a lease.
  bool ready() const;
  // Only for callers that have seen `store` set.
  const Deployment& deployment() const { return *deployment_; }

  const absl::Time started = Now();
  std::atomic<Store*> store = nullptr;  // Null until Publish.
  std::atomic<Node*> node = nullptr;    // Null unless it has joined a cluster.
  std::atomic<bool> stopping = false;
  std::atomic<int64_t> lane_connections = 0;
  std::atomic<uint64_t> lane_calls = 0;  // Lookups and updates.
  std::atomic<uint64_t> refused_connections = 0;

 private:
  std::unique_ptr<const Deployment> deployment_;
};

}  // namespace embank
