#include "src/store/sharing.h"

#include <algorithm>
#include <atomic>

#include "storage/base/executor.h"
#include "storage/base/thread.h"

namespace embank {
namespace {

constexpr size_t kLeastIdsPerThread = 1024;
constexpr size_t kMostThreads = 4;

std::atomic<size_t> busy_threads = 0;  // Summed over all calls.

}  // namespace

size_t MostThreadsFor(size_t ids) {
  return std::clamp<size_t>(ids / kLeastIdsPerThread, 1, std::min(kMostThreads, CoreCount()));
}

absl::Status ShareWork(size_t parts, size_t ids, absl::FunctionRef<absl::Status(size_t)> work) {
  const size_t idle = CoreCount() - std::min(CoreCount(), busy_threads.load());
  const size_t threads = std::max<size_t>(1, std::min({MostThreadsFor(ids), parts, idle}));
  busy_threads += threads;
  std::atomic<size_t> first_failed = parts;
  absl::Status outcome = ParallelFor(parts, threads, [&](size_t part) {
    if (part > first_failed) return absl::OkStatus();
    absl::Status done = work(part);
    if (!done.ok()) first_failed = part;
    return done;
  });
  busy_threads -= threads;
  return outcome;
}

}  // namespace embank
