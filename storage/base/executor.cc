#include "storage/base/executor.h"

#include <sched.h>
#include <unistd.h>

#include <deque>
#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestIdle = absl::Seconds(30);
constexpr int kAnyCore = -1;

// A new thread has the cores of the one that made it, which may be bound. This only saves time, so
// a refusal does no harm.
void BindTo(int core) {
  cpu_set_t cores = {};
  if (core == kAnyCore) {
    sched_getaffinity(getpid(), sizeof(cores), &cores);
  } else {
    CPU_SET(core, &cores);
  }
  sched_setaffinity(0, sizeof(cores), &cores);
}

class Pool {
 public:
  explicit Pool(int core) : core_(core) {}

  void Run(std::function<void()> task) {
    const absl::MutexLock lock(&mu_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() <= idle_) {
      arrived_.Signal();
    } else {
      std::thread([this] {
        BindTo(core_);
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

  const int core_;
  absl::Mutex mu_;
  absl::CondVar arrived_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mu_);
  size_t idle_ ABSL_GUARDED_BY(mu_) = 0;
};

Pool& PoolOf(int core) {
  struct Pools {
    absl::Mutex mu;
    std::map<int, Pool> by_core ABSL_GUARDED_BY(mu);
  };
  static Pools& pools = *new Pools;  // Their threads outlive main.
  const absl::MutexLock lock(&pools.mu);
  return pools.by_core.try_emplace(core, core).first->second;
}

}  // namespace

void RunInBackground(std::function<void()> task) { PoolOf(kAnyCore).Run(std::move(task)); }

void RunOnThisCore(std::function<void()> task) { PoolOf(sched_getcpu()).Run(std::move(task)); }

}  // namespace embank
