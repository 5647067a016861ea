#include "src/monitoring/throughput.h"

#include <utility>
#include "storage/base/clock.h"

namespace embank {

Throughput::Throughput(const Metrics& metrics) : thread_([this, &metrics] { Watch(metrics); }) {}

std::vector<Traffic> Throughput::rates() const {
  const MutexLock lock(&mu_);
  return {rates_.begin(), rates_.end()};
}

void Throughput::Watch(const Metrics& metrics) {
  Traffic total = metrics.traffic();
  for (absl::Duration time = Uptime(); !ending_.WaitForNotificationWithTimeout(absl::Seconds(1));) {
    const Traffic before = std::exchange(total, metrics.traffic());
    const absl::Duration then = std::exchange(time, Uptime());
    const double seconds = absl::ToDoubleSeconds(time - then);
    const auto rate = [&](double Traffic::* count) {
      return (total.*count - before.*count) / seconds;
    };
    const MutexLock lock(&mu_);
    rates_.push_back({.rows_looked_up = rate(&Traffic::rows_looked_up),
                      .rows_updated = rate(&Traffic::rows_updated),
                      .calls = rate(&Traffic::calls),
                      .failed_calls = rate(&Traffic::failed_calls)});
    if (rates_.size() > kSeconds) rates_.pop_front();
  }
}

}  // namespace embank
