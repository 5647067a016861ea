// The process's one pool of threads, for tasks that end. It starts threads as they are needed, up
// to a limit, and ends those that stay idle. Reaching the limit, or the system's own, slows the
// work down and fails nothing.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "storage/base/mutex.h"

namespace embank {

inline constexpr size_t kMostPoolThreads = 512;
// RunInBackground gets only so many of them, since its tasks go on to need threads themselves.
inline constexpr size_t kMostBackgroundTasks = 128;

// Runs `task` on another thread, as soon as there is one. Nobody waits for it, not even at the
// process's exit, so it must own all that it touches. It must not wait for another such task.
void RunInBackground(std::function<void()> task);

// Starts `task` on another thread at once. False: there is no thread, and the task is dropped.
[[nodiscard]] bool TryRunInBackground(std::function<void()> task);

// The same for a caller that goes on to wait. The thread is bound to the caller's core, so that no
// other core has to be woken, and the task finds the caller's bytes in the cache.
[[nodiscard]] bool TryRunOnThisCore(std::function<void()> task);

// Calls `work` with each number below `parts`, on up to `threads` threads. The caller's thread is
// one of them and takes part 0, and it takes all parts if there is no other. Returns when all parts
// are done, with the error of the lowest part that has one.
absl::Status ParallelFor(size_t parts, size_t threads,
                         absl::FunctionRef<absl::Status(size_t)> work);

// The same with a thread for each part, for parts that mostly wait.
inline absl::Status ParallelFor(size_t parts, absl::FunctionRef<absl::Status(size_t)> work) {
  return ParallelFor(parts, parts, work);
}

// The result of a task that runs on another thread, or in the constructor if there is none.
// Destroying it leaves the task running, so a task that is not waited for must own all that it
// touches.
template <typename T>
class Future {
 public:
  explicit Future(std::function<T()> task) {
    const auto run = [state = state_, task = std::move(task)] {
      state->result = task();
      state->done.Notify();
    };
    if (!TryRunInBackground(run)) run();
  }

  // Waits for the result, which can be taken once. nullopt means that the time ran out.
  std::optional<T> Take(absl::Duration timeout = absl::InfiniteDuration()) {
    if (!state_->done.WaitForNotificationWithTimeout(timeout)) return std::nullopt;
    return std::exchange(state_->result, std::nullopt);
  }

 private:
  struct State {
    Notification done;
    std::optional<T> result;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace embank
