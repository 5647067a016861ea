// Shares one call's work among cores that other calls are not using.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embank {

// The most threads that may work on this many ids. Each thread must get enough ids to be worth
// waking.
size_t MostThreadsFor(size_t ids);

// Calls `work` for each number below `parts`. `ids` is the total for all parts, and limits the
// number of threads. On one thread the parts run in order. After a failure no later part is
// started, and the error of the first part that failed is returned.
absl::Status ShareWork(size_t parts, size_t ids, absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace embank
