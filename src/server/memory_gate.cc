#include "src/server/memory_gate.h"

#include <algorithm>

namespace embank {
namespace {

// Each waiting call holds a thread, and gRPC fails calls for good once it has none left.
constexpr size_t kMostWaiting = 200;

}  // namespace

void MemoryGate::Reservation::Release() {
  if (bytes_ == 0) return;
  const MutexLock lock(&gate_->mu_);
  gate_->used_bytes_ -= std::exchange(bytes_, 0);
}

absl::StatusOr<MemoryGate::Reservation> MemoryGate::Reserve(uint64_t bytes, absl::Time deadline) {
  if (bytes == 0) return Reservation(*this, 0);
  bytes = std::min(bytes, capacity_bytes_);
  const MutexLock lock(&mu_);
  const auto place = waiting_.insert(waiting_.end(), bytes);
  const auto may_enter = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return waiting_.begin() == place && used_bytes_ + bytes <= capacity_bytes_;
  };
  const bool entered = waiting_.size() <= kMostWaiting &&
                       mu_.AwaitWithDeadline(absl::Condition(&may_enter), deadline);
  waiting_.erase(place);
  if (!entered) {
    return absl::UnavailableError(
        "the server's memory for calls is all in use; try again, or raise --memory");
  }
  used_bytes_ += bytes;
  return Reservation(*this, bytes);
}

bool MemoryGate::has_waiters() const {
  const MutexLock lock(&mu_);
  return !waiting_.empty();
}

uint64_t MemoryGate::used_bytes() const {
  const MutexLock lock(&mu_);
  return used_bytes_;
}

}  // namespace embank
