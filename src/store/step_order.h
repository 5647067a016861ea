// Keeps the ages of rows in order when the steps that updates carry are not.

#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "src/shard/change.h"
#include "storage/base/mutex.h"

namespace embank {

// A server's knowledge of each table's highest step, from its own shards and from what callers have
// been told. An update with a lower step gets the stamp after that, so that its rows are neither
// hidden from readers of changes nor evicted as old. So does one with the same step once callers
// know that step, but its rows keep their age. Thread-safe.
class StepOrder {
 public:
  // Lives from before a change is stamped until it is applied.
  class Application {
   public:
    explicit Application(StepOrder& order);
    Application(const Application&) = delete;
    Application& operator=(const Application&) = delete;
    ~Application();

   private:
    StepOrder& order_;
    uint64_t number_ = 0;
  };

  // What Change::Part::stamp should be in each part of a change that is about to be applied.
  std::vector<int64_t> StampsOf(const Change& change) ABSL_LOCKS_EXCLUDED(mu_);
  void Stamp(Change& change) { change.SetStamps(StampsOf(change)); }

  // A caller may know that the table has reached this step.
  void NoteReported(uint32_t table, int64_t step) ABSL_LOCKS_EXCLUDED(mu_);

  // Waits for the applications that have begun, whose stamps may be below a step just reported.
  bool AwaitApplications(absl::Duration timeout) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Highest {
    int64_t step = Row::kNoStep;
    bool is_reported = false;
  };

  Mutex mu_;
  absl::flat_hash_map<uint32_t, Highest> by_table_ ABSL_GUARDED_BY(mu_);
  uint64_t applications_ ABSL_GUARDED_BY(mu_) = 0;
  std::set<uint64_t> running_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
