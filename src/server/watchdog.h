#pragma once

#include <functional>
#include <list>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace embank {

// Interrupts blocking operations that have no deadline of their own. Thread-safe.
class Watchdog {
  struct Watch {
    absl::Time deadline;
    std::function<void()> interrupt;
  };

 public:
  // If it lives for longer than `limit`, `interrupt` is called within a second, once, and never
  // after the guard's destruction.
  class Guard {
   public:
    Guard(Watchdog& watchdog, absl::Duration limit, std::function<void()> interrupt);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

   private:
    Watchdog& watchdog_;
    std::list<Watch>::iterator watch_;
  };

  Watchdog();
  ~Watchdog() { stopping_.Notify(); }

 private:
  absl::Mutex mu_;
  std::list<Watch> watches_ ABSL_GUARDED_BY(mu_);
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace embank
