// Time, as the engine sees it. See simulation.h for why nothing else may read a clock.
#pragma once

#include "absl/time/time.h"

namespace embank {

// The time of day. It may be set, and differs between machines.
absl::Time Now();

// The time since the machine started. It is never set, and also runs while the process is stopped
// or the machine is suspended.
absl::Duration Uptime();

void Sleep(absl::Duration time);

// Offers this thread's core to any thread that is waiting for it.
void Yield();

}  // namespace embank
