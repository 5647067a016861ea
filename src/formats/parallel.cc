#include "src/formats/parallel.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace embank::formats {
namespace {

// About half a millisecond of work, which repays starting a thread.
constexpr size_t kLeastValuesPerPart = size_t{1} << 14;

}  // namespace

absl::Status InParallel(
    size_t rows, size_t dim,
    absl::FunctionRef<absl::Status(size_t part, size_t first, size_t end)> work) {
  static const size_t most = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMaxParts);
  const size_t parts = std::clamp<size_t>(rows * dim / kLeastValuesPerPart, 1, most);
  const auto run = [&](size_t part) {
    return work(part, rows * part / parts, rows * (part + 1) / parts);
  };
  std::vector<std::future<absl::Status>> others;
  others.reserve(parts - 1);
  for (size_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async, run, part));
  }
  absl::Status status = run(0);
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace embank::formats
