#include "storage/background.h"

#include <deque>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestIdle = absl::Seconds(30);

class Pool {
 public:
  void Run(std::function<void()> task) {
    const absl::MutexLock lock(&mu_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() <= idle_) {
      arrived_.Signal();
    } else {
      std::thread([this] {
        while (const std::function<void()> next = Await()) next();
      }).detach();
    }
  }

 private:
  // Null once the thread has been idle for too long.
  std::function<void()> Await() {
    const absl::MutexLock lock(&mu_);
    ++idle_;
    while (tasks_.empty() && !arrived_.WaitWithTimeout(&mu_, kLongestIdle)) {
    }
    --idle_;
    if (tasks_.empty()) return nullptr;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  absl::Mutex mu_;
  absl::CondVar arrived_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mu_);
  size_t idle_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace

void RunInBackground(std::function<void()> task) {
  static Pool& pool = *new Pool;  // Its threads outlive main.
  pool.Run(std::move(task));
}

}  // namespace embank
