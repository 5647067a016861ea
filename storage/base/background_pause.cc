#include "storage/base/background_pause.h"

#include <algorithm>

namespace embank {

void BackgroundPause::Extend(absl::Duration now) {
  const MutexLock lock(&mu_);
  const absl::Duration until = absl::Nanoseconds(until_nanos_.load());
  const absl::Duration start = std::max(now, until);
  const absl::Duration credit = std::min(kLongest, credit_ + (start - until));
  const absl::Duration added = now + kStep - start;
  if (added > credit) return;
  credit_ = credit - added;
  until_nanos_ = absl::ToInt64Nanoseconds(start + added);
}

}  // namespace embank
