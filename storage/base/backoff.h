// The pauses between attempts at something that keeps failing.
#pragma once

#include <algorithm>

#include "absl/time/time.h"
#include "storage/base/random.h"

namespace embank {

// Each pause is twice the one before, from the shortest up to the longest. For one thread.
class Backoff {
 public:
  Backoff(absl::Duration shortest, absl::Duration longest)
      : shortest_(shortest), longest_(longest) {}

  absl::Duration Next() { return last_ = std::clamp(2 * last_, shortest_, longest_); }

  // Between a half and the whole of Next, so that callers who failed together come back apart.
  absl::Duration NextWithJitter() {
    constexpr int64_t kSteps = 1024;
    return Next() / (2 * kSteps) * (kSteps + static_cast<int64_t>(RandomBits() % kSteps));
  }

  // The next pause is the shortest again.
  void Reset() { last_ = absl::ZeroDuration(); }

 private:
  absl::Duration shortest_;
  absl::Duration longest_;
  absl::Duration last_;
};

}  // namespace embank
