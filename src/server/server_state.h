// What a running server's services and its metrics port share.

#pragma once

#include <atomic>

#include "absl/time/clock.h"
#include "src/store/store.h"
#include "src/server/authorizer.h"
#include "src/server/memory_gate.h"

namespace embank {

class Node;

// A call takes `intake` before it receives a message and `calls` before it works on it. With that
// fixed order, calls cannot block each other for good. Loads and retrieves wait on their peers
// for long, so they take `streams` in place of `intake` and cannot starve training calls.
struct ServerState {
  ServerState(const MemoryPlan& plan, Doorkeeper keeper)
      : doorkeeper(std::move(keeper)),
        intake(plan.intake_bytes),
        streams(plan.stream_bytes),
        calls(plan.call_bytes),
        peers(plan.call_bytes / 2) {}

  bool ready() const {
    const Store* opened = store;
    return opened != nullptr && !stopping &&
           (opened->cluster() == nullptr || opened->cluster()->CheckLease().ok());
  }

  const absl::Time started = absl::Now();
  const Doorkeeper doorkeeper;
  MemoryGate intake;
  MemoryGate streams;
  MemoryGate calls;
  MemoryGate peers;  // For the calls that other servers forward, which take nothing else.
  std::atomic<Store*> store = nullptr;  // Null until the recovery is over.
  std::atomic<Node*> node = nullptr;    // In a cluster, set before the store.
  std::atomic<bool> stopping = false;
  std::atomic<int64_t> calls_in_flight = 0;  // Of clients.
  std::atomic<int64_t> lane_connections = 0;
  std::atomic<uint64_t> lane_calls = 0;  // Lookups and updates.
};

}  // namespace embank
