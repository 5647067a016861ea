// The one seam for time, threads, waiting and chance.
//
// The engine takes these only from clock.h, mutex.h, thread.h, executor.h and random.h. In a server
// they go to the operating system, at the cost of one test of a pointer. The simulator installs a
// Simulation, and so decides what time it is, which thread runs next, and how each draw comes out.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace embank {

// All simulated threads share one real thread, so nothing here has to be thread-safe. A call that
// waits runs other simulated threads meanwhile.
class Simulation {
 public:
  // Null in a server. It is set before any engine code runs, and stays.
  static inline Simulation* active = nullptr;

  // The clocks of the machine that the calling thread runs on.
  virtual absl::Time Now() = 0;
  virtual absl::Duration Uptime() = 0;
  // With no time, this only lets other threads run.
  virtual void Sleep(absl::Duration time) = 0;

  virtual uint64_t RandomBits() = 0;

  // Takes the lines of the log, which become part of the trace.
  virtual void Log(absl::string_view message) = 0;

  // Starts a thread in the caller's process.
  virtual void Spawn(std::function<void()> body) = 0;

  // A mutex goes by its address. Await is called with the mutex held, and is as absl::Mutex's.
  virtual void Lock(const void* mutex, bool shared) = 0;
  virtual bool TryLock(const void* mutex) = 0;
  virtual void Unlock(const void* mutex) = 0;
  virtual bool Await(const void* mutex, const absl::Condition& condition,
                     absl::Duration timeout) = 0;

 protected:
  ~Simulation() = default;
};

}  // namespace embank
