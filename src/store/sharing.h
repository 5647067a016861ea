// Shares one call's work among cores that other calls are not using.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embank {

// How many threads work on this many ids at most. Each needs enough to repay waking it.
size_t MostThreadsFor(size_t ids);

// Runs `work` for each of `parts`, which have `ids` in all, in order if on one thread. After a
// failure it starts no more, and returns that of the first part that failed.
absl::Status ShareWork(size_t parts, size_t ids, absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace embank
