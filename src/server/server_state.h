// What a running server's services and its metrics port share.

#pragma once

#include <atomic>

#include "src/monitoring/observed_server.h"
#include "src/server/authorizer.h"
#include "src/server/memory_gate.h"
#include "src/server/redaction.h"
#include "src/store/store.h"

namespace embank {

// A call takes `intake` before it receives a message and `calls` before it works on it. With that
// fixed order, calls cannot deadlock. Loads and retrieves wait on their clients for long, so they
// take `streams` in place of `intake` and cannot starve training calls.
struct ServerState final : ObservedServer {
  ServerState(const MemoryPlan& plan, Authorizer authorizer)
      : plan(plan),
        authorizer(std::move(authorizer)),
        intake(plan.intake_bytes),
        streams(plan.stream_bytes),
        calls(plan.call_bytes),
        peers(plan.call_bytes / 2) {}

  // The status page shows what GetStatus does, so it takes the same tokens.
  absl::Status CheckMayViewStatus(absl::string_view token) const override {
    return authorizer.Admit("GetStatus", token).status();
  }
  uint64_t call_memory_bytes() const override {
    return intake.used_bytes() + streams.used_bytes() + calls.used_bytes() + peers.used_bytes();
  }

  const MemoryPlan plan;
  const Authorizer authorizer;
  ErrorRedactor redactor;
  MemoryGate intake;
  MemoryGate streams;
  MemoryGate calls;
  MemoryGate peers;  // For the calls that other servers forward, which take nothing else.
  std::atomic<int64_t> calls_in_flight = 0;  // Of clients.
};

}  // namespace embank
