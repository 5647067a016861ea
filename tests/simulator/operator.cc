#include "tests/simulator/operator.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "tests/simulator/calls.h"

namespace embank::sim {
namespace {

constexpr absl::Duration kOperatorPoll = absl::Milliseconds(300);

absl::StatusOr<v1::SetParityResponse> AskForParity(World& world) {
  return world.Retry<v1::SetParityResponse>(
      "changing the parity", kSlowCall,
      [parity = world.parity()](Server& server) { return server.deployment->SetParity(parity); });
}

// Empty if all is well.
std::string FindProblem(World& world) {
  const auto status = world.Require<v1::GetStatusResponse>(
      "status", kSlowCall, [](Server& server) { return server.deployment->GetStatus(); });
  // After drains, the operator accepts that no further server can be spared.
  if (status.problems().size() == 1 && absl::StrContains(status.problems(0), "to accept that"))
    AskForParity(world).IgnoreError();
  if (!status.problems().empty()) return absl::StrJoin(status.problems(), "; ");
  for (const v1::ClusterStatus::Server& server : status.cluster().servers()) {
    if (server.state() != "up" && server.state() != "draining")
      return absl::StrCat(server.name(), " is ", server.state());
  }
  if (status.redundancy().healing()) return "it is healing";
  return status.redundancy().losses_survived() < world.parity() ? "it lacks redundancy" : "";
}

void Heal(World& world) {
  const auto heal = [ticket = NewUid()](Server& server) { return server.deployment->Heal(ticket); };
  while (!world.Require<v1::HealResponse>("heal", kSlowCall, heal).done()) Sleep(kOperatorPoll);
}

absl::StatusOr<v1::DrainResponse> AskToDrain(World& world, const Machine& machine,
                                             v1::DrainRequest::Action action) {
  v1::DrainRequest request;
  request.set_name(machine.name());
  request.set_action(action);
  return world.Retry<v1::DrainResponse>(
      "draining " + machine.name(), kSlowCall,
      [request](Server& server) { return server.deployment->Drain(request); });
}

}  // namespace

void AwaitHealth(World& world, bool thorough) {
  const auto await_status = [&] {
    for (std::string last;; Sleep(kOperatorPoll)) {
      const std::string problem = FindProblem(world);
      if (problem.empty()) return;
      if (std::exchange(last, problem) != problem) Trace("the status says: " + problem);
    }
  };
  await_status();
  if (!thorough) return;
  Heal(world);
  await_status();
}

void ChangeParity(World& world) {
  for (absl::Status last;; Sleep(kOperatorPoll)) {
    const absl::StatusOr<v1::SetParityResponse> change = AskForParity(world);
    if (change.ok() && change->done()) break;
    // It is refused while a drive is away, or a server has yet to join.
    if (std::exchange(last, change.status()) != last)
      Trace("the change of parity: " + last.ToString());
  }
  Trace(absl::StrCat("the parity is ", world.parity()));
}

void Drain(World& world, Machine& machine, std::optional<absl::Duration> undo_after) {
  const absl::Duration give_up = Uptime() + undo_after.value_or(absl::InfiniteDuration());
  for (std::string last;; Sleep(kOperatorPoll)) {
    const auto drained = AskToDrain(world, machine, v1::DrainRequest::DRAIN);
    // It is refused while too few other servers are up, and for one that has yet to join.
    if (!drained.ok() || Uptime() > give_up) {
      Trace(
          absl::StrCat("calls the drain of ", machine.name(), " off ", drained.status().message()));
      AskToDrain(world, machine, v1::DrainRequest::UNDRAIN).IgnoreError();
      return;
    }
    if (drained->done() && !undo_after) break;
    const std::string waiting = absl::StrJoin(drained->waiting_for(), "; ");
    if (std::exchange(last, waiting) != waiting) Trace("the drain waits: " + waiting);
  }
  Trace(machine.name() + " is drained, and is switched off for good");
  world.Retire(machine);
  machine.LosePower();
  // It cannot be forgotten before its lease has ended.
  while (!absl::IsNotFound(AskToDrain(world, machine, v1::DrainRequest::FORGET).status()))
    Sleep(kOperatorPoll);
  Trace(machine.name() + " is forgotten");
}

}  // namespace embank::sim
