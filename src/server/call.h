// A call in progress, whichever way it has come: its admission, its metrics, and the handlers that
// gRPC and the direct lane share.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "src/server/memory_gate.h"

namespace embank {
namespace v1 {
class LookupRequest;
class LookupResponse;
class UpdateRequest;
class UpdateResponse;
}  // namespace v1

class Metrics;
class Store;
struct ServerState;

// How long sending or receiving one message may take, since memory is reserved meanwhile.
inline constexpr absl::Duration kLongestStall = absl::Seconds(10);

struct Call {
  using Reservation = MemoryGate::Reservation;
  template <typename Message>
  using Reader = absl::FunctionRef<absl::Status(Message&)>;
  template <typename Message>
  using Writer = absl::FunctionRef<void(Message&)>;

  ServerState& state;
  Store& store;
  absl::Time deadline;
  uint64_t message_bytes = 0;  // The most that one of its messages has, as its caller says.
  uint64_t rows = 0;           // What it has read or written.

  absl::StatusOr<Reservation> Reserve(MemoryGate& gate, uint64_t bytes) const;
  // Makes room for a message as it arrives and as parsed. Until the handler reads, flow control
  // keeps the message with its sender.
  absl::StatusOr<Reservation> ReserveIntake(MemoryGate& gate) const;
  // Trades a message's intake for the memory to work on it.
  absl::StatusOr<Reservation> Admit(Reservation& intake, uint64_t bytes) const;

  // Each reads at most once, and writes only if it succeeds.
  absl::Status Lookup(Reader<v1::LookupRequest> read, Writer<v1::LookupResponse> write,
                      bool prefetch = false);
  absl::Status Update(Reader<v1::UpdateRequest> read, Writer<v1::UpdateResponse> write);
};

// Has `handle` work on a call, and counts it. Unavailable: the server is starting or stopping.
absl::Status ServeCall(ServerState& state, Metrics& metrics, absl::string_view method,
                       absl::Time deadline, uint64_t message_bytes,
                       absl::FunctionRef<absl::Status(Call&)> handle);

}  // namespace embank
