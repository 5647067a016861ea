#include "src/store/sharing.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "storage/base/executor.h"

namespace embank {
namespace {

constexpr size_t kLeastIdsPerThread = 1024;
constexpr size_t kMostThreads = 4;

std::atomic<size_t> busy_threads = 0;  // Of all calls.

size_t Cores() {
  static const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  return cores;
}

// The caller never waits for a helper to start: one that comes late finds nothing left.
class Job {
 public:
  Job(size_t parts, absl::FunctionRef<absl::Status(size_t)> work) : end_(parts), work_(work) {}

  void Work() {
    for (std::optional<size_t> part = Next({}, {}); part;) part = Next(part, work_(*part));
  }

  absl::Status Await() {
    const auto idle = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return running_ == 0; };
    const absl::MutexLock lock(&mu_, absl::Condition(&idle));
    return outcome_;
  }

 private:
  std::optional<size_t> Next(std::optional<size_t> done, const absl::Status& outcome) {
    const absl::MutexLock lock(&mu_);
    if (done) --running_;
    if (done && !outcome.ok() && *done < end_) {
      end_ = *done;
      outcome_ = outcome;
    }
    if (next_ >= end_) return std::nullopt;
    ++running_;
    return next_++;
  }

  absl::Mutex mu_;
  size_t next_ ABSL_GUARDED_BY(mu_) = 0;
  size_t end_ ABSL_GUARDED_BY(mu_);
  size_t running_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Status outcome_ ABSL_GUARDED_BY(mu_);
  const absl::FunctionRef<absl::Status(size_t)> work_;
};

}  // namespace

size_t MostThreadsFor(size_t ids) {
  return std::clamp<size_t>(ids / kLeastIdsPerThread, 1, std::min(kMostThreads, Cores()));
}

absl::Status ShareWork(size_t parts, size_t ids, absl::FunctionRef<absl::Status(size_t)> work) {
  const size_t idle = Cores() - std::min(Cores(), busy_threads.load());
  const size_t threads = std::max<size_t>(1, std::min({MostThreadsFor(ids), parts, idle}));
  busy_threads += threads;
  const auto job = std::make_shared<Job>(parts, work);
  for (size_t helper = 1; helper < threads; ++helper) RunInBackground([job] { job->Work(); });
  job->Work();
  absl::Status outcome = job->Await();
  busy_threads -= threads;
  return outcome;
}

}  // namespace embank
