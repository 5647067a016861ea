// Keeps a long job from holding up the calls that want its core.

#pragma once

#include <chrono>
#include <thread>

namespace embank {

// The kernel lets a running thread keep its core until a tick, which may be 4 ms away: several
// times what a lookup takes. For one thread.
class Pacer {
 public:
  // To be called often, outside the rows' lock. Offers the core to waiting threads, until they have
  // had it for as long as the job has worked, so that a busy server still gets it done.
  void Step() {
    const Clock::time_point now = Clock::now();
    if (now - resumed_ < kTurn) return;
    credit_ += now - resumed_;
    if (credit_ > Clock::duration::zero()) std::this_thread::yield();
    resumed_ = Clock::now();
    credit_ -= resumed_ - now;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kTurn{200};

  Clock::time_point resumed_ = Clock::now();
  Clock::duration credit_{};
};

}  // namespace embank
