#pragma once

#include <functional>
#include <list>

#include "absl/time/time.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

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
  Mutex mu_;
  std::list<Watch> watches_ ABSL_GUARDED_BY(mu_);
  Notification stopping_;
  Thread thread_;
};

}  // namespace embank
