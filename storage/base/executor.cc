#include "storage/base/executor.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "storage/base/simulation.h"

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
  using Task = std::function<void()>;

  // It is never destroyed, since its threads outlive main.
  static Pool& Get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  bool TryRun(int core, Task task) {
    const absl::MutexLock lock(&mu_);
    return Dispatch(core, std::move(task));
  }

  void Enqueue(Task task) {
    const absl::MutexLock lock(&mu_);
    backlog_.push_back(std::move(task));
    DispatchBacklog();
  }

 private:
  // The threads that are bound to one core, or to none.
  struct Group {
    std::deque<Task> tasks;  // Each has a thread that is about to take it.
    size_t threads = 0;
    size_t idle = 0;
    // Of those that wait. The last is woken first, as its stack and heap may still be in the cache.
    std::vector<absl::CondVar*> sleepers;
  };

  bool Dispatch(int core, Task task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    Group& group = groups_[core];
    if (group.tasks.size() < group.idle) {
      if (!group.sleepers.empty()) {
        group.sleepers.back()->Signal();
        group.sleepers.pop_back();
      }
    } else if (!StartThread(core, group)) {
      return false;
    }
    group.tasks.push_back(std::move(task));
    return true;
  }

  bool StartThread(int core, Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (threads_ == kMostPoolThreads) return false;
    try {
      std::thread([this, core, &group] {
        BindTo(core);
        for (bool is_new = true; const Task task = Await(core, group, is_new); is_new = false)
          task();
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++threads_;
    ++group.threads;
    ++group.idle;
    return true;
  }

  void DispatchBacklog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    while (!backlog_.empty() && background_tasks_ < kMostBackgroundTasks) {
      // The task is destroyed before it counts as ended, as that may take long too.
      const auto task = std::make_shared<Task>();
      if (!Dispatch(kAnyCore, [this, task] {
            std::exchange(*task, nullptr)();
            const absl::MutexLock lock(&mu_);
            --background_tasks_;
          }))
        return;
      *task = std::move(backlog_.front());
      backlog_.pop_front();
      ++background_tasks_;
    }
  }

  // Returns null once the thread has been idle for too long. The last unbound thread stays, so that
  // the backlog moves on even if the system never gives another.
  Task Await(int core, Group& group, bool is_new) {
    const absl::MutexLock lock(&mu_);
    if (!is_new) ++group.idle;
    DispatchBacklog();
    while (group.tasks.empty()) {
      absl::CondVar arrived;
      group.sleepers.push_back(&arrived);
      const bool timed_out = arrived.WaitWithTimeout(&mu_, kLongestIdle);
      std::erase(group.sleepers, &arrived);
      if (timed_out && group.tasks.empty() && (core != kAnyCore || group.threads > 1)) {
        --group.idle;
        --group.threads;
        --threads_;
        DispatchBacklog();
        return nullptr;
      }
    }
    --group.idle;
    Task task = std::move(group.tasks.front());
    group.tasks.pop_front();
    return task;
  }

  absl::Mutex mu_;
  std::map<int, Group> groups_ ABSL_GUARDED_BY(mu_);  // By core.
  std::deque<Task> backlog_ ABSL_GUARDED_BY(mu_);     // Of RunInBackground.
  size_t threads_ ABSL_GUARDED_BY(mu_) = 0;
  size_t background_tasks_ ABSL_GUARDED_BY(mu_) = 0;
};

bool TryRunOn(int core, std::function<void()> task) {
  if (!Simulation::active) return Pool::Get().TryRun(core, std::move(task));
  Simulation::active->Spawn(std::move(task));
  return true;
}

// The parts of one ParallelFor. The caller never waits for a helper to start: one that comes late
// finds nothing left, and does not touch `work`.
class Job {
 public:
  Job(size_t parts, absl::FunctionRef<absl::Status(size_t)> work) : parts_(parts), work_(work) {}

  void Help() { WorkFrom(Next()); }

  absl::Status WorkAndWait() {
    WorkFrom(0);
    const auto done = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return finished_ == parts_; };
    const MutexLock lock(&mu_, absl::Condition(&done));
    return outcome_;
  }

 private:
  size_t Next() {
    const MutexLock lock(&mu_);
    return next_++;
  }

  void WorkFrom(size_t part) {
    while (part < parts_) {
      absl::Status outcome = work_(part);
      const MutexLock lock(&mu_);
      if (!outcome.ok() && part < first_failed_) {
        first_failed_ = part;
        outcome_ = std::move(outcome);
      }
      ++finished_;
      part = next_++;
    }
  }

  const size_t parts_;
  const absl::FunctionRef<absl::Status(size_t)> work_;
  Mutex mu_;
  size_t next_ ABSL_GUARDED_BY(mu_) = 1;
  size_t finished_ ABSL_GUARDED_BY(mu_) = 0;
  size_t first_failed_ ABSL_GUARDED_BY(mu_) = parts_;
  absl::Status outcome_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

void RunInBackground(std::function<void()> task) {
  Simulation::active ? Simulation::active->Spawn(std::move(task))
                     : Pool::Get().Enqueue(std::move(task));
}

bool TryRunInBackground(std::function<void()> task) { return TryRunOn(kAnyCore, std::move(task)); }

bool TryRunOnThisCore(std::function<void()> task) {
  return TryRunOn(sched_getcpu(), std::move(task));
}

absl::Status ParallelFor(size_t parts, size_t threads,
                         absl::FunctionRef<absl::Status(size_t)> work) {
  if (parts <= 1) return parts == 0 ? absl::OkStatus() : work(0);
  const auto job = std::make_shared<Job>(parts, work);
  for (size_t started = 1; started < std::min(threads, parts); ++started) {
    if (!TryRunInBackground([job] { job->Help(); })) break;
  }
  return job->WorkAndWait();
}

}  // namespace embank
