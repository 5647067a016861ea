#include "src/server/call.h"

#include <algorithm>

#include "src/monitoring/metrics.h"
#include "src/operations/lookup.h"
#include "src/operations/update.h"
#include "src/server/server_state.h"
#include "src/table/limits.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {

absl::Status Call::Allow(const std::string& namespace_name) const {
  return CheckCovers(grant, NamespaceOrDefault(namespace_name));
}

absl::StatusOr<Call::Reservation> Call::Reserve(MemoryGate& gate, uint64_t bytes) const {
  return gate.Reserve(bytes, std::min(deadline, Now() + kLongestWaitForMemory));
}

absl::StatusOr<Call::Reservation> Call::ReserveIntake(MemoryGate& gate) const {
  if (message_bytes <= kUnadmittedBytesPerCall) return Reserve(gate, 0);
  return Reserve(gate, 2 * std::min<uint64_t>(message_bytes, kMaxMessageBytes));
}

absl::StatusOr<Call::Reservation> Call::Admit(Reservation& intake, uint64_t bytes) const {
  absl::StatusOr<Reservation> admitted = Reserve(state.calls, bytes);
  intake.Release();
  return admitted;
}

absl::Status Call::Lookup(Reader<v1::LookupRequest> read, Writer<v1::LookupResponse> write,
                          bool prefetch, const RunWriter& write_run) {
  ASSIGN_OR_RETURN(Reservation intake, ReserveIntake(state.intake));
  v1::LookupRequest request;
  RETURN_IF_ERROR(read(request));
  RETURN_IF_ERROR(Allow(request.namespace_()));
  ASSIGN_OR_RETURN(const auto lookup, embank::Lookup::Plan(store, request));
  ASSIGN_OR_RETURN(const Reservation memory, Admit(intake, lookup.memory_bytes()));
  v1::LookupResponse response;
  RETURN_IF_ERROR(prefetch ? lookup.Prefetch(response) : lookup.Run(response, write_run));
  rows = lookup.ids();
  write(response);
  return absl::OkStatus();
}

absl::Status Call::Update(Reader<v1::UpdateRequest> read, Writer<v1::UpdateResponse> write) {
  ASSIGN_OR_RETURN(Reservation intake, ReserveIntake(state.intake));
  v1::UpdateRequest request;
  RETURN_IF_ERROR(read(request));
  RETURN_IF_ERROR(Allow(request.namespace_()));
  ASSIGN_OR_RETURN(const auto update, embank::Update::Plan(store, request));
  ASSIGN_OR_RETURN(const Reservation memory, Admit(intake, update.memory_bytes()));
  ASSIGN_OR_RETURN(v1::UpdateResponse response, update.Run());
  rows = update.ids();
  write(response);
  return absl::OkStatus();
}

absl::Status ServeCall(ServerState& state, Metrics& metrics, const Arrival& arrival,
                       absl::FunctionRef<absl::Status(Call&)> handle) {
  const absl::Time start = Now();
  const absl::string_view method = arrival.method;
  absl::Status status;
  uint64_t rows = 0;
  ++state.calls_in_flight;
  if (const auto grant = state.authorizer.Admit(method, arrival.token); !grant.ok()) {
    status = grant.status();
  } else if (state.stopping) {
    status = absl::UnavailableError("the server is stopping");
  } else if (Store* store = state.store; store != nullptr) {
    Call call{state, *store, arrival.token, *grant, arrival.deadline, arrival.message_bytes};
    status = state.redactor.Redact(handle(call), method, *grant, *store);
    // To a client, Aborted means that its writer was refused. Any other conflict is worth a retry,
    // and so becomes Unavailable.
    if (absl::IsAborted(status) && method != "Update" && method != "UpdateInRound" &&
        method != "Load") {
      status = absl::UnavailableError(status.message());
    }
    rows = call.rows;
  } else {
    status = absl::UnavailableError("the server is recovering its shards; try again shortly");
  }
  --state.calls_in_flight;
  metrics.RecordCall(method, status.code(), Now() - start, rows);
  return status;
}

}  // namespace embank
