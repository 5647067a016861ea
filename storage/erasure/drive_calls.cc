#include "storage/erasure/drive_calls.h"

#include <algorithm>
#include <utility>

#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/mutex.h"

namespace embank {
namespace {

// The timeout is counted in this many waits, so that a pause of the whole process uses up only one
// of them and no drive is blamed for it.
constexpr int kWaitsPerTimeout = 10;
constexpr int kTimeoutsWhenManyAreSlow = 6;
// How long a shared thread works alone before others join it.
constexpr absl::Duration kSharedThreadHeadStart = absl::Microseconds(300);

// Shared by the caller and the threads that make its calls, which may outlive it.
class DriveCallBatch {
 public:
  DriveCallBatch(std::vector<AdmittedCall> calls, DriveTask task)
      : task_(std::move(task)), calls_(std::move(calls)), outcomes_(calls_.size()) {
    admitted_.reserve(calls_.size());
    for (size_t place = 0; place < calls_.size(); ++place) {
      if (calls_[place].ok()) {
        admitted_.push_back(place);
      } else {
        outcomes_[place] = calls_[place].status();
      }
    }
    pending_ = admitted_.size();
  }

  // Makes the calls that no other thread has taken, until none is left.
  void Work() ABSL_LOCKS_EXCLUDED(mu_) {
    for (size_t next = 0; (next = taken_++) < admitted_.size();) {
      const size_t place = admitted_[next];
      DriveHandle& handle = **calls_[place];
      absl::Status outcome = task_(*handle.drive, place);
      --handle.running;
      const MutexLock lock(&mu_);
      outcomes_[place] = std::move(outcome);
      --pending_;
    }
  }

  // How many threads besides the first would find a call to make.
  size_t MoreThreadsWanted() const {
    return admitted_.size() - std::min(std::max<size_t>(taken_, 1), admitted_.size());
  }

  // Polls, since going to sleep and being woken would take about as long as the calls.
  bool EndsWithin(absl::Duration time) const {
    for (const absl::Time end = Now() + time; pending_ > 0 && Now() < end;) Yield();
    return pending_ == 0;
  }

  std::vector<std::optional<absl::Status>> Await(const DriveCallOptions& options)
      ABSL_LOCKS_EXCLUDED(mu_) {
    const auto finished = [this] { return pending_ == 0; };
    const MutexLock lock(&mu_);
    int waits_for_stragglers = 0;
    for (int waits = 0; pending_ > 0 && waits_for_stragglers < kWaitsPerTimeout &&
                        waits < kTimeoutsWhenManyAreSlow * kWaitsPerTimeout;
         ++waits) {
      if (mu_.AwaitWithTimeout(absl::Condition(&finished), options.timeout / kWaitsPerTimeout))
        break;
      if (pending_ <= options.most_stragglers) ++waits_for_stragglers;
    }
    return outcomes_;
  }

 private:
  const DriveTask task_;
  const std::vector<AdmittedCall> calls_;
  std::vector<size_t> admitted_;  // Places in `calls_`. Fixed by the constructor.
  std::atomic<size_t> taken_ = 0;
  Mutex mu_;
  std::vector<std::optional<absl::Status>> outcomes_ ABSL_GUARDED_BY(mu_);
  std::atomic<size_t> pending_ = 0;  // Changes under `mu_`.
};

}  // namespace

std::vector<std::optional<absl::Status>> RunDriveCalls(std::vector<AdmittedCall> calls,
                                                       DriveTask task,
                                                       const DriveCallOptions& options) {
  const auto batch = std::make_shared<DriveCallBatch>(std::move(calls), std::move(task));
  const auto work = [batch] { batch->Work(); };
  const bool shares_thread = options.dispatch == DriveDispatch::kSharedThread;
  if (!(shares_thread ? TryRunOnThisCore(work) : TryRunInBackground(work))) {
    // No thread is available, so the caller makes the calls, and waits for one that hangs.
    work();
  } else if (!shares_thread || !batch->EndsWithin(kSharedThreadHeadStart)) {
    for (size_t wanted = batch->MoreThreadsWanted(); wanted > 0; --wanted) {
      if (!TryRunInBackground(work)) break;
    }
  }
  return batch->Await(options);
}

}  // namespace embank
