#include "src/monitoring/throughput.h"

#include <chrono>
#include <utility>

namespace embank {

Throughput::Throughput(const Metrics& metrics) : thread_([this, &metrics] { Watch(metrics); }) {}

std::vector<Traffic> Throughput::rates() const {
  const absl::MutexLock lock(&mu_);
  return {rates_.begin(), rates_.end()};
}

void Throughput::Watch(const Metrics& metrics) {
  using Clock = std::chrono::steady_clock;
  Traffic total = metrics.traffic();
  for (Clock::time_point time = Clock::now();
       !ending_.WaitForNotificationWithTimeout(absl::Seconds(1));) {
    const Traffic before = std::exchange(total, metrics.traffic());
    const Clock::time_point then = std::exchange(time, Clock::now());
    const double seconds = std::chrono::duration<double>(time - then).count();
    const auto rate = [&](double Traffic::* count) {
      return (total.*count - before.*count) / seconds;
    };
    const absl::MutexLock lock(&mu_);
    rates_.push_back({.rows_looked_up = rate(&Traffic::rows_looked_up),
                      .rows_updated = rate(&Traffic::rows_updated),
                      .calls = rate(&Traffic::calls),
                      .failed_calls = rate(&Traffic::failed_calls)});
    if (rates_.size() > kSeconds) rates_.pop_front();
  }
}

}  // namespace embank
