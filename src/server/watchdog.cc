#include "src/server/watchdog.h"

#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kCheckInterval = absl::Milliseconds(10);

}  // namespace

Watchdog::~Watchdog() {
  const MutexLock lock(&mu_);
  stopping_ = true;
}

void Watchdog::Run() {
  const auto has_work = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return stopping_ || !watches_.empty();
  };
  const MutexLock lock(&mu_);
  while (true) {
    mu_.Await(absl::Condition(&has_work));
    if (mu_.AwaitWithTimeout(absl::Condition(&stopping_), kCheckInterval)) return;
    const absl::Time now = Now();
    for (Watch& watch : watches_) {
      if (watch.check && watch.check(now - watch.since)) watch.check = nullptr;
    }
  }
}

Watchdog::Guard::Guard(Watchdog& watchdog, Check check) : watchdog_(watchdog) {
  const MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.push_front({Now(), std::move(check)});
  watch_ = watchdog_.watches_.begin();
}

Watchdog::Guard::~Guard() {
  const MutexLock lock(&watchdog_.mu_);
  watchdog_.watches_.erase(watch_);
}

}  // namespace embank
