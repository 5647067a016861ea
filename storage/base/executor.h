// Threads for work that may never return, such as a call to a disk that hangs.

#pragma once

#include <functional>

namespace embank {

// Runs `task` at once on another thread, which is new unless one is idle. Nobody waits for it, not
// even at the process's exit, so it must own all that it touches.
void RunInBackground(std::function<void()> task);

// The same for a caller that goes on to wait. The thread is bound to the caller's core, so that no
// other core has to be woken, and the task finds the caller's bytes in the cache.
void RunOnThisCore(std::function<void()> task);

}  // namespace embank
