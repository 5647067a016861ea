#include "src/server/watchdog.h"
#include "storage/base/clock.h"

namespace embank {

Watchdog::Watchdog()
    : thread_([this] {
        while (!stopping_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
          const MutexLock lock(&mu_);
          for (Watch& watch : watches_) {
            if (watch.deadline > Now()) continue;
            watch.deadline = absl::InfiniteFuture();
            watch.interrupt();
          }
        }
      }) {}

Watchdog::Guard::Guard(Watchdog& watchdog, absl::Duration limit, std::function<void()> interrupt)
    : watchdog_(watchdog) {
  const MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.push_front({Now() + limit, std::move(interrupt)});
  watch_ = watchdog_.watches_.begin();
}

Watchdog::Guard::~Guard() {
  const MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.erase(watch_);
}

}  // namespace embank
