#include "tests/simulator/world.h"

#include <algorithm>

namespace embank::sim {

World::World(Setup setup) : setup_(std::move(setup)) {
  Trace(setup_.ToString());
  Scheduler::Get().Start(etcd_host_, [] {});
  for (int count = setup_.is_cluster ? setup_.drives : 1; count > 0; --count) AddMachine();
}

std::shared_ptr<EtcdClient> World::ConnectToEtcd() {
  return etcd_.Connect([this](absl::Duration timeout, std::function<void()> serve) {
    const auto answer = [serve = std::move(serve)] {
      serve();
      return true;
    };
    return network_.Call<bool>(etcd_host_, {.timeout = timeout}, answer).status();
  });
}

Machine& World::MachineNamed(const std::string& name) {
  return *std::ranges::find(machines_, name, &Machine::name);
}

Machine& World::AddMachine() {
  Machine& machine = machines_.emplace_back(*this, absl::StrCat("server", machines_.size()),
                                            setup_.is_cluster ? 1 : setup_.drives);
  members_.push_back(&machine);
  machine.Start();
  return machine;
}

Host& World::StartClient(const std::string& name, std::function<void()> main) {
  Host& host = clients_.emplace_back(Host{name});
  Scheduler::Get().Start(host, std::move(main));
  return host;
}

void World::After(absl::Duration delay, std::function<void()> work) {
  Scheduler::Get().SpawnIn(own_process_, delay, std::move(work));
}

}  // namespace embank::sim
