// Tells a server's background work to stand aside while calls are waiting for something else.

#pragma once

#include <atomic>

#include "absl/time/time.h"
#include "storage/base/mutex.h"

namespace embank {

// However often it is asked for, it is on for at most kLongest in a row, and for half of the time
// in the long run, so that the work still gets done. Thread-safe.
class BackgroundPause {
 public:
  static constexpr absl::Duration kStep = absl::Milliseconds(400);
  static constexpr absl::Duration kLongest = absl::Seconds(10);

  // Both take the Uptime. Extend turns the pause on for the next kStep, unless it has had its
  // share.
  void Extend(absl::Duration now) ABSL_LOCKS_EXCLUDED(mu_);
  bool IsOn(absl::Duration now) const {
    return absl::ToInt64Nanoseconds(now) < until_nanos_ && suspensions_ == 0;
  }

  // Turns the pause off while it lives, for a caller that waits for the background work. That work
  // shares its threads, so all of it has to go on. The pause may be null.
  class Suspension {
   public:
    explicit Suspension(BackgroundPause* pause) : pause_(pause) {
      if (pause_ != nullptr) ++pause_->suspensions_;
    }
    Suspension(const Suspension&) = delete;
    Suspension& operator=(const Suspension&) = delete;
    ~Suspension() {
      if (pause_ != nullptr) --pause_->suspensions_;
    }

   private:
    BackgroundPause* const pause_;
  };

 private:
  std::atomic<int> suspensions_ = 0;
  Mutex mu_;
  absl::Duration credit_ ABSL_GUARDED_BY(mu_) = kLongest;  // As of the end of the last pause.
  std::atomic<int64_t> until_nanos_ = 0;                   // Written under the lock.
};

}  // namespace embank
