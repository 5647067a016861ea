#include "src/store/change_gate.h"

#include "storage/base/clock.h"
#include "storage/base/random.h"

namespace embank {
namespace {

constexpr absl::Duration kGatePoll = absl::Milliseconds(100);

}  // namespace

ChangeGate::Pass::Pass(ChangeGate& gate) : gate_(gate) {
  const auto is_open = [&]() ABSL_SHARED_LOCKS_REQUIRED(gate.mu_) { return gate.ticket_ == 0; };
  const MutexLock lock(&gate.mu_);
  while (!is_open() && !gate.mu_.AwaitWithTimeout(absl::Condition(&is_open), kGatePoll)) {
    if (Uptime() >= gate.opening_uptime_) gate.ticket_ = 0;
  }
  ++gate.passes_;
}

ChangeGate::Pass::~Pass() {
  const MutexLock lock(&gate_.mu_);
  --gate_.passes_;
}

uint64_t ChangeGate::Close() {
  const uint64_t ticket = RandomBits() | 1;
  const auto is_idle = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return passes_ == 0 || ticket_ != ticket;
  };
  const MutexLock lock(&mu_);
  ticket_ = ticket;
  opening_uptime_ = absl::InfiniteDuration();
  mu_.Await(absl::Condition(&is_idle));
  return ticket;
}

bool ChangeGate::OpenAfter(uint64_t ticket, absl::Duration delay) {
  const MutexLock lock(&mu_);
  if (ticket == 0 || ticket != ticket_) return false;
  opening_uptime_ = Uptime() + delay;
  return true;
}

bool ChangeGate::Open(uint64_t ticket) {
  const MutexLock lock(&mu_);
  if (ticket == 0 || ticket != ticket_) return false;
  ticket_ = 0;
  return true;
}

}  // namespace embank
