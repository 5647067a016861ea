#include "src/formats/parallel.h"

#include <algorithm>
#include "storage/base/executor.h"
#include "storage/base/thread.h"

namespace embank::formats {
namespace {

// About half a millisecond of work, which repays waking a thread.
constexpr size_t kLeastValuesPerPart = size_t{1} << 14;

}  // namespace

absl::Status InParallel(
    size_t rows, size_t dim,
    absl::FunctionRef<absl::Status(size_t part, size_t first, size_t end)> work) {
  const size_t parts =
      std::clamp<size_t>(rows * dim / kLeastValuesPerPart, 1, std::min(CoreCount(), kMaxParts));
  return ParallelFor(parts, [&](size_t part) {
    return work(part, rows * part / parts, rows * (part + 1) / parts);
  });
}

}  // namespace embank::formats
