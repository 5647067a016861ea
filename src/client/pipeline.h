// A client's calls in the background, and the order in which they take effect.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "src/client/client.h"
#include "src/client/connection.h"
#include "src/client/kept_updates.h"
#include "src/client/transaction.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

struct BackgroundCall::State {
  Notification done;
  absl::Status outcome;            // Set before `done`.
  std::atomic<bool> seen = false;  // Whether a caller has been given the outcome.
};

// Runs calls one at a time, in the order in which they were started. The call after an update
// begins once that update is applied, which may be before it is done. Lookups also begin
// behind a transaction that is on its way; see NoteSent. Its three threads start with the first
// call. Thread-safe.
class Pipeline {
 public:
  // A new call waits while so many are not done. One update may have any size.
  static constexpr size_t kMostCalls = 64;
  static constexpr size_t kMostUpdates = 8;
  static constexpr size_t kMostUpdateBytes = size_t{64} << 20;

  // Makes a call, and tells its argument the outcome, at once or through KeptUpdates::Send.
  using Work = std::function<void(const KeptUpdates::Done&)>;

  explicit Pipeline(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)), kept_(*connection_) {}
  // Flushes, and prints the error if there is one.
  ~Pipeline();

  KeptUpdates& kept() { return kept_; }

  // These start nothing if they fail. StartUpdate fails with the errors that nobody has seen.
  absl::StatusOr<BackgroundCall> StartLookup(Work work) ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<BackgroundCall> StartUpdate(size_t bytes, Work work) ABSL_LOCKS_EXCLUDED(mu_);

  // For the work of an update: lets the lookups behind it begin.
  void NoteSent(SentUpdate update) ABSL_LOCKS_EXCLUDED(mu_);
  // For the work of a lookup: the update that it has to include, or null.
  std::shared_ptr<const SentUpdate> sent() ABSL_LOCKS_EXCLUDED(mu_);
  // Waits until the work of that update has ended.
  void AwaitEndOf(const SentUpdate& update) ABSL_LOCKS_EXCLUDED(mu_);

  // Waits until the updates started so far are applied or have failed, or until the last is sent,
  // which it then returns. A lookup then has to go through KeptUpdates::Follow.
  std::shared_ptr<const SentUpdate> AwaitFollowable() ABSL_LOCKS_EXCLUDED(mu_);
  // Waits until the calls started so far are done.
  void AwaitDone() ABSL_LOCKS_EXCLUDED(mu_);
  // The same, and returns the updates' errors that nobody has seen.
  absl::Status Flush() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Call {
    uint64_t number = 0;  // Rises from 1.
    bool is_update = false;
    size_t bytes = 0;
    std::shared_ptr<BackgroundCall::State> state = std::make_shared<BackgroundCall::State>();
  };

  absl::StatusOr<BackgroundCall> Start(Call call, Work work) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status StartThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void RunUntilStopped() ABSL_LOCKS_EXCLUDED(mu_);
  void Finish(const Call& call, const absl::Status& outcome) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status TakeUnseenErrors() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::shared_ptr<Connection> connection_;
  KeptUpdates kept_;  // Calls Finish with its locks held, so it is never called under `mu_`.

  Mutex mu_;
  std::deque<std::pair<Call, Work>> waiting_ ABSL_GUARDED_BY(mu_);
  std::set<uint64_t> not_done_ ABSL_GUARDED_BY(mu_);
  size_t updates_ ABSL_GUARDED_BY(mu_) = 0;  // These two count those that are not done.
  size_t update_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t last_started_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t last_update_ ABSL_GUARDED_BY(mu_) = 0;
  // These are the numbers of the calls whose work is running, or zero.
  uint64_t running_update_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t running_lookup_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t last_run_update_ ABSL_GUARDED_BY(mu_) = 0;
  std::shared_ptr<const SentUpdate> sent_ ABSL_GUARDED_BY(mu_);  // Of the running update.
  std::vector<std::shared_ptr<BackgroundCall::State>> failed_updates_ ABSL_GUARDED_BY(mu_);
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
  // Last, so that the threads have ended before the rest is destroyed.
  std::vector<Thread> threads_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
