// All the machines of one simulation, and how clients call them.

#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "storage/base/backoff.h"
#include "tests/simulator/chance.h"
#include "tests/simulator/machine.h"
#include "tests/simulator/setup.h"
#include "tests/support/memory_etcd.h"

namespace embank::sim {

// Whether a client would try again later. Any other error fails the simulation, unless the caller
// expects it, since the faults never exceed what the store promises to survive.
inline bool IsTransient(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsResourceExhausted(error);
}

// It is made on the simulator's own thread, and is never destroyed.
class World {
 public:
  // Starts etcd and the servers.
  explicit World(Setup setup);

  const Setup& setup() const { return setup_; }
  // The parity that the operator has last asked for.
  int parity() const { return parity_; }
  void set_parity(int parity) { parity_ = parity; }
  Network& network() { return network_; }
  MemoryEtcd& etcd() { return etcd_; }
  Host& etcd_host() { return etcd_host_; }
  std::shared_ptr<EtcdClient> ConnectToEtcd();

  // The machines that belong to the deployment now, whether they are up or not.
  const std::vector<Machine*>& members() const { return members_; }
  // Also those that have been retired.
  std::deque<Machine>& machines() { return machines_; }
  Machine& MachineNamed(const std::string& name);
  Machine& AddMachine();
  void Retire(Machine& machine) { std::erase(members_, &machine); }

  // Runs `main` as the process of a new host.
  Host& StartClient(const std::string& name, std::function<void()> main);
  // Runs `work` later, in the simulator's own process, which no fault touches.
  void After(absl::Duration delay, std::function<void()> work);

  // Calls members at random until the outcome is not transient. `what` names the call in the trace.
  template <typename T>
  absl::StatusOr<T> Retry(const std::string& what, const CallOptions& options,
                          const std::function<absl::StatusOr<T>(Server&)>& handle) {
    Backoff backoff(absl::Milliseconds(20), absl::Milliseconds(500));
    for (absl::Status last;; Sleep(backoff.NextWithJitter())) {
      absl::StatusOr<T> outcome = OneOf(members_)->Call(options, handle);
      if (!IsTransient(outcome.status())) return outcome;
      if (std::exchange(last, outcome.status()) != last)
        Trace(absl::StrCat(what, " is retried: ", last.message()));
    }
  }

  // The same for a call that has to succeed.
  template <typename T>
  T Require(const std::string& what, const CallOptions& options,
            const std::function<absl::StatusOr<T>(Server&)>& handle) {
    absl::StatusOr<T> outcome = Retry(what, options, handle);
    if (!outcome.ok()) Fail(absl::StrCat(what, ": ", outcome.status().ToString()));
    return *std::move(outcome);
  }

 private:
  const Setup setup_;
  int parity_ = setup_.parity;
  Process& own_process_ = Scheduler::Get().process();
  Network network_;
  MemoryEtcd etcd_;
  Host etcd_host_{"etcd"};
  std::deque<Machine> machines_;
  std::vector<Machine*> members_;
  std::deque<Host> clients_;
};

}  // namespace embank::sim
