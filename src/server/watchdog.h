#pragma once

#include <functional>
#include <list>

#include "absl/time/time.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// Interrupts blocking operations that have no deadline of their own. Thread-safe.
class Watchdog {
 public:
  // Is told how long its operation has taken so far, and returns true if it has interrupted that.
  using Check = std::function<bool(absl::Duration)>;

 private:
  struct Watch {
    absl::Time since;
    Check check;
  };

 public:
  // While it lives, `check` is called about every ten milliseconds, until it returns true.
  class Guard {
   public:
    Guard(Watchdog& watchdog, Check check);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

   private:
    Watchdog& watchdog_;
    std::list<Watch>::iterator watch_;
  };

  Watchdog() : thread_(&Watchdog::Run, this) {}
  ~Watchdog();

 private:
  void Run() ABSL_LOCKS_EXCLUDED(mu_);

  Mutex mu_;
  std::list<Watch> watches_ ABSL_GUARDED_BY(mu_);
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Thread thread_;
};

}  // namespace embank
