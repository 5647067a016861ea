// The server's own writers, for the updates of callers that bring none.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/store/cluster.h"
#include "storage/base/mutex.h"

namespace embank {

// A transaction needs a request to go by. A new writer for each would soon make the shards forget
// those of the clients. Thread-safe.
class WriterPool {
 public:
  explicit WriterPool(Cluster& cluster) : cluster_(cluster) {}

  // Calls `use` with the next request of an idle writer, and again with another if that has expired
  // (Aborted). A writer is kept only if `use` succeeds.
  absl::Status WithRequest(absl::FunctionRef<absl::Status(RequestId)> use) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  Cluster& cluster_;
  Mutex mu_;
  std::vector<RequestId> idle_ ABSL_GUARDED_BY(mu_);  // The next request of each.
};

}  // namespace embank
