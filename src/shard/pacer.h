// Makes a long background job yield its core regularly, so that it does not delay calls.

#pragma once

#include "storage/base/clock.h"

namespace embank {

// The kernel lets a running thread keep its core until the next scheduler tick, which may be 4 ms
// away. That is several times what a lookup takes. Not thread-safe.
class Pacer {
 public:
  // Call this often, without holding the row lock. It yields the core, but only until other threads
  // have had it for as long as the job has, so that the job still finishes on a busy server.
  void Step() {
    const absl::Duration now = Uptime();
    if (now - resumed_ < kSlice) return;
    credit_ += now - resumed_;
    if (credit_ > absl::ZeroDuration()) Yield();
    resumed_ = Uptime();
    credit_ -= resumed_ - now;
  }

 private:
  static constexpr absl::Duration kSlice = absl::Microseconds(200);

  absl::Duration resumed_ = Uptime();
  absl::Duration credit_;
};

}  // namespace embank
