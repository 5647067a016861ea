// The metrics of `embank follow`.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"

namespace embank {

// Thread-safe.
class FollowerMetrics {
 public:
  // What one pass has done for one table.
  struct Progress {
    bool is_complete = false;
    int64_t rows = 0;
    bool has_started_again = false;
  };

  // Takes the tables of a pass that began at `start`, and forgets all others.
  void NotePass(absl::Time start, const std::map<std::string, Progress>& tables)
      ABSL_LOCKS_EXCLUDED(mu_);

  // In Prometheus's text format.
  std::string Render() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Totals {
    absl::Time equal_at;  // The copy has all changes from before this.
    int64_t rows = 0;
    int64_t fresh_starts = 0;
  };

  mutable Mutex mu_;
  absl::Time listed_at_ ABSL_GUARDED_BY(mu_) = Now();  // No table from before this is unknown.
  std::map<std::string, Totals> tables_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
