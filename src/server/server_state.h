// What a running server's gRPC service and its metrics port share.

#pragma once

#include <atomic>

#include "absl/time/clock.h"
#include "src/cluster/store.h"
#include "src/server/memory_gate.h"

namespace embank {

// A call takes `intake` before it receives a message and `calls` before it works on it. With that
// fixed order, calls cannot block each other for good. Loads and retrieves wait on their peers
// for long, so they take `streams` in place of `intake` and cannot starve training calls.
struct ServerState {
  explicit ServerState(const MemoryPlan& plan)
      : intake(plan.intake_bytes), streams(plan.stream_bytes), calls(plan.call_bytes) {}

  bool ready() const { return store != nullptr && !stopping; }

  const absl::Time started = absl::Now();
  MemoryGate intake;
  MemoryGate streams;
  MemoryGate calls;
  std::atomic<Store*> store = nullptr;  // Null until the recovery is over.
  std::atomic<bool> stopping = false;
};

}  // namespace embank
