#include "storage/base/clock.h"

#include <ctime>
#include <thread>

#include "absl/time/clock.h"
#include "storage/base/simulation.h"

namespace embank {

absl::Time Now() { return Simulation::active ? Simulation::active->Now() : absl::Now(); }

absl::Duration Uptime() {
  if (Simulation::active) return Simulation::active->Uptime();
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::DurationFromTimespec(now);
}

void Sleep(absl::Duration time) {
  Simulation::active ? Simulation::active->Sleep(time) : absl::SleepFor(time);
}

void Yield() {
  Simulation::active ? Simulation::active->Sleep(absl::ZeroDuration()) : std::this_thread::yield();
}

}  // namespace embank
