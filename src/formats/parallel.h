// Spreads the arithmetic on a batch of rows over the processor's cores.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embank::formats {

inline constexpr size_t kMaxParts = 8;

// Cuts `rows` rows of `dim` values into at most kMaxParts consecutive parts, and runs `work` on all
// at once. A small batch stays on this thread. Returns the error of the first part that has one.
absl::Status InParallel(
    size_t rows, size_t dim,
    absl::FunctionRef<absl::Status(size_t part, size_t first, size_t end)> work);

}  // namespace embank::formats
