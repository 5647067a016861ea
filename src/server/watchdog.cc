#include "src/server/watchdog.h"

#include "absl/time/clock.h"

namespace embank {

Watchdog::Watchdog()
    : thread_([this] {
        while (!stopping_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
          const absl::MutexLock lock(&mu_);
          for (Watch& watch : watches_) {
            if (watch.deadline > absl::Now()) continue;
            watch.deadline = absl::InfiniteFuture();
            watch.interrupt();
          }
        }
      }) {}

Watchdog::Guard::Guard(Watchdog& watchdog, absl::Duration limit, std::function<void()> interrupt)
    : watchdog_(watchdog) {
  const absl::MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.push_front({absl::Now() + limit, std::move(interrupt)});
  watch_ = watchdog_.watches_.begin();
}

Watchdog::Guard::~Guard() {
  const absl::MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.erase(watch_);
}

}  // namespace embank
