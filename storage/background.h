// Threads for work that may never return, such as a call to a disk that hangs.

#pragma once

#include <functional>

namespace embank {

// Runs `task` at once on another thread, which is new unless one is idle. Nobody waits for it, not
// even at the process's exit, so it must own all that it touches.
void RunInBackground(std::function<void()> task);

}  // namespace embank
