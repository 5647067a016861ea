#include "tests/simulator/machine.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "storage/base/status.h"
#include "tests/simulator/peer_links.h"
#include "tests/simulator/world.h"

namespace embank::sim {
namespace {

constexpr absl::Duration kRestartPause = absl::Seconds(1);
constexpr absl::Duration kSignalPoll = absl::Milliseconds(100);
constexpr absl::Duration kLongestHandover = absl::Seconds(60);

}  // namespace

Machine::Machine(World& world, const std::string& name, int disks)
    : world_(world),
      network_(world.network()),
      host_{name},
      boot_(static_cast<uint32_t>(RandomBits())) {
  for (int index = 0; index < disks; ++index)
    disks_.push_back(std::make_shared<Disk>(disks == 1 ? name : absl::StrCat("drive", index)));
  std::filesystem::create_directory(work_folder());
}

std::string Machine::work_folder() const { return absl::StrCat(name(), "-work", launches_); }

void Machine::Start() {
  should_run_ = true;
  Launch();
}

void Machine::Stop() {
  should_run_ = false;
  if (host_.process != nullptr) server_->is_stopping = true;
}

void Machine::Crash() {
  should_run_ = false;
  if (host_.process != nullptr) Scheduler::Get().Kill(*host_.process);
}

void Machine::LosePower() {
  for (const auto& disk : disks_) disk->files().LosePower();
  boot_ = static_cast<uint32_t>(RandomBits());
  host_.has_power = false;
  Crash();
}

void Machine::Launch() {
  if (!should_run_ || host_.process != nullptr) return;
  const std::string former = work_folder();
  ++launches_;
  std::error_code deleted;
  std::filesystem::rename(former, work_folder(), deleted);
  host_.has_power = true;
  server_ = new Server;
  Scheduler::Get().Start(host_, [this] {
    Trace("starting");
    if (const absl::Status opened = Open(*server_); opened.ok()) {
      Serve(*server_);
    } else {
      Trace(absl::StrCat("cannot start: ", opened.ToString()));
      // This is the remedy that a server asks for if its label is damaged or gone.
      if ((absl::IsDataLoss(opened) || absl::IsFailedPrecondition(opened)) &&
          world_.setup().is_cluster && disks_[0]->is_damaged())
        disks_[0]->files().Become({});
    }
    world_.After(kRestartPause, [this] { Launch(); });
    Scheduler::Get().Kill(*host_.process);
  });
}

absl::Status Machine::Open(Server& server) {
  const Setup& setup = world_.setup();
  StoreOptions store = setup.store;
  store.work_folder = work_folder();
  store.work_disk = disks_[0];
  if (!setup.is_cluster) {
    ASSIGN_OR_RETURN(server.single_storage,
                     Storage::Open({disks_.begin(), disks_.end()},
                                   {.assembly = {.parity = setup.parity}, .boot = boot_}));
    ASSIGN_OR_RETURN(server.single_store, Store::Open(*server.single_storage, store));
    server.deployment = Deployment::OfSingleServer(server.store(), Now());
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(server.node,
                   Node::Join({.name = name(),
                               .advertise = name(),
                               .servers = setup.drives,
                               .lease_seconds = setup.lease_seconds,
                               .rebuild_after_seconds = setup.rebuild_after_seconds,
                               .keeps_standbys = setup.keeps_standbys,
                               .parity = setup.parity,
                               .drive_timeout = setup.drive_timeout,
                               .interrupted = [&server] { return server.is_stopping; }},
                              NodeEnvironment{.drive = disks_[0],
                                              .etcd = world_.ConnectToEtcd(),
                                              .open_link = SimulatedLinks(world_),
                                              .boot = boot_},
                              store));
  server.deployment = Deployment::OfCluster(*server.node, Now());
  return absl::OkStatus();
}

void Machine::Serve(Server& server) {
  Trace("ready");
  server.is_serving = true;
  while (!server.is_stopping) Sleep(kSignalPoll);
  if (server.node) server.node->HandOver(kLongestHandover);
  server.is_serving = false;
  while (server.calls > 0) Sleep(kSignalPoll);
  if (server.node) {
    server.node->Leave();
  } else if (const absl::Status stored = server.store().Shutdown(); !stored.ok()) {
    Trace(stored.ToString());
  }
  server.node.reset();
  server.single_store.reset();
  server.single_storage.reset();
  Trace("stopped");
}

}  // namespace embank::sim
