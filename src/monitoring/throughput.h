// The last minutes of this server's traffic, for the status page.

#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "src/monitoring/metrics.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// A thread reads the counters once a second. Thread-safe.
class Throughput {
 public:
  static constexpr size_t kSeconds = 300;

  // `metrics` outlives this.
  explicit Throughput(const Metrics& metrics);
  ~Throughput() { ending_.Notify(); }

  // The traffic of each of the last kSeconds, or of as many as have passed. The oldest is first.
  std::vector<Traffic> rates() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  void Watch(const Metrics& metrics) ABSL_LOCKS_EXCLUDED(mu_);

  mutable Mutex mu_;
  std::deque<Traffic> rates_ ABSL_GUARDED_BY(mu_);
  Notification ending_;
  Thread thread_;  // Last, so that it ends first.
};

}  // namespace embank
