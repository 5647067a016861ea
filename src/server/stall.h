// How long a call may wait for its client to send or take a message.

#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace embank {

class MemoryGate;
struct ServerState;

// The limit while no other caller suffers.
inline constexpr absl::Duration kLongestStall = absl::Seconds(10);

struct Stall {
  // Whether the call is to be cancelled after waiting that long. That comes sooner than `longest`
  // if other calls wait for what this one holds. Clients send a cancelled call again.
  bool IsOverdue(const ServerState& state, absl::Duration waited) const;

  absl::Duration longest = kLongestStall;
  const MemoryGate* gate = nullptr;  // Where the call holds memory meanwhile, if it does.
  // While gRPC receives a message, which may turn out to be far larger: its announced size.
  std::optional<uint64_t> announced_bytes;
};

}  // namespace embank
