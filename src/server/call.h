// A call in progress, whichever way it has come: its admission, its metrics, and the handlers that
// gRPC and the direct lane share.

#pragma once

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "src/server/memory_gate.h"
#include "src/transport/tokens.h"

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

// A caller that waits longer than this for memory is told to try again.
inline constexpr absl::Duration kLongestWaitForMemory = absl::Seconds(10);

// How much of a message a caller may send before the server has set memory aside for it.
inline constexpr int kUnadmittedBytesPerCall = 64 << 10;

// What is known of a call before its message is read.
struct Arrival {
  absl::string_view method;
  absl::string_view token;
  absl::Time deadline;
  uint64_t message_bytes = 0;
};

struct Call {
  using Reservation = MemoryGate::Reservation;
  template <typename Message>
  using Reader = absl::FunctionRef<absl::Status(Message&)>;
  template <typename Message>
  using Writer = absl::FunctionRef<void(Message&)>;
  using RunWriter = std::function<absl::Status(size_t, size_t, absl::string_view)>;

  ServerState& state;
  Store& store;
  absl::string_view token;
  const Grant& grant;
  absl::Time deadline;
  uint64_t message_bytes = 0;  // Its largest message, as announced by the caller.
  uint64_t rows = 0;           // How many it has read or written.

  // PermissionDenied: the caller's token is for other namespaces.
  absl::Status Allow(const std::string& namespace_name) const;

  absl::StatusOr<Reservation> Reserve(MemoryGate& gate, uint64_t bytes) const;
  // Makes room for a message as it arrives and as parsed. Until the handler reads, flow control
  // keeps the message with its sender. A small one needs no room, and so waits for nobody.
  absl::StatusOr<Reservation> ReserveIntake(MemoryGate& gate) const;
  // Reserves the memory to work on a message, and then releases its `intake`.
  absl::StatusOr<Reservation> Admit(Reservation& intake, uint64_t bytes) const;

  // Each reads at most once, and writes only if it succeeds. For `write_run` see Lookup::Run.
  absl::Status Lookup(Reader<v1::LookupRequest> read, Writer<v1::LookupResponse> write,
                      bool prefetch = false, const RunWriter& write_run = nullptr);
  absl::Status Update(Reader<v1::UpdateRequest> read, Writer<v1::UpdateResponse> write);
};

// Has `handle` work on a call if its token allows the method, and counts it. The error names no
// namespace that the token does not cover. Unavailable: the server is starting or stopping.
absl::Status ServeCall(ServerState& state, Metrics& metrics, const Arrival& arrival,
                       absl::FunctionRef<absl::Status(Call&)> handle);

}  // namespace embank
