#include "tests/simulator/faults.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "storage/drive/local_file.h"
#include "tests/simulator/operator.h"
#include "tests/support/rot.h"

namespace embank::sim {
namespace {

// Well past a lease and its grace period.
constexpr absl::Duration kLongestFault = absl::Seconds(12);
constexpr int kMostExtraServers = 2;
constexpr int kMostParity = 3;

void TraceFault(const std::string& fault) { Trace("FAULT: " + fault); }

}  // namespace

const std::array<Faults::Kind, Faults::kKinds> Faults::kAll = {{
    {"crashes", &Faults::Crash},
    {"crashes in a write", &Faults::CrashInWrite},
    {"restarts", &Faults::Restart},
    {"losses of power", &Faults::LosePower},
    {"losses of power everywhere", &Faults::LosePowerEverywhere},
    {"pauses", &Faults::Pause},
    {"drifting clocks", &Faults::DriftClock},
    {"wiped disks", &Faults::WipeDisk},
    {"stale disks", &Faults::RestoreStaleDisk},
    {"rotten disks", &Faults::RotDisk},
    {"failing disks", &Faults::FailWrites},
    {"full disks", &Faults::FillDisk},
    {"slow disks", &Faults::SlowDisk},
    {"damaged working copies", &Faults::RotWorkingCopy},
    {"spells of lost messages", &Faults::LoseMessages},
    {"spells of late messages", &Faults::DelayMessages},
    {"spells of repeated messages", &Faults::RepeatMessages},
    {"one-way partitions", &Faults::PartitionOneWay},
    {"isolated servers", &Faults::Isolate},
    {"outages of etcd", &Faults::StopEtcd},
    {"leases ended early", &Faults::EndLeaseEarly},
    {"joins", &Faults::Join},
    {"drains", &Faults::Drain},
    {"changes of parity", &Faults::ChangeParity},
    {"workers killed in mid-call", &Faults::KillWorker},
}};

bool Faults::Inject(size_t kind) {
  const auto inject = kAll[kind].inject;
  if (!(this->*inject)()) return false;
  // That one only waits for a write, which may never come.
  if (inject != &Faults::CrashInWrite) Count(inject);
  return true;
}

void Faults::Count(bool (Faults::*inject)()) {
  ++counts_[std::ranges::find(kAll, inject, &Kind::inject) - kAll.begin()];
}

void Faults::Lasts(const std::string& fault, absl::Duration longest, std::function<void()> end) {
  const absl::Duration time = Chance(0.5) ? longest * Fraction() : Between(longest / 1000, longest);
  TraceFault(absl::StrFormat("%s, for %.3f s", fault, absl::ToDoubleSeconds(time)));
  endings_[++faults_begun_] = std::move(end);
  world_.After(time, [this, number = faults_begun_] {
    if (const auto ending = endings_.extract(number)) ending.mapped()();
  });
}

void Faults::EndAll() {
  for (Machine& machine : world_.machines()) {
    for (const auto& disk : machine.disks()) disk->CrashAt({}, nullptr);
  }
  for (const auto& [number, end] : std::exchange(endings_, {})) end();
  for (Machine* machine : world_.members()) machine->Start();
}

void Faults::StayDown(const std::string& fault, Machine& machine) {
  Lasts(absl::StrCat(machine.name(), " ", fault), kLongestFault, [this, &machine] {
    if (std::ranges::count(world_.members(), &machine) > 0) machine.Start();
  });
}

Machine* Faults::AnyRunning() const {
  Machine* machine = OneOf(world_.members());
  return machine->host().process != nullptr ? machine : nullptr;
}

std::pair<Machine*, Disk*> Faults::AnyDisk() const {
  Machine* machine = OneOf(world_.members());
  return {machine, OneOf(machine->disks()).get()};
}

int Faults::CountDamagedDisks() const {
  int damaged = 0;
  for (const Machine& machine : world_.machines())
    damaged += static_cast<int>(std::ranges::count_if(machine.disks(), &Disk::is_damaged));
  return damaged;
}

bool Faults::has_damaged_disks() const { return CountDamagedDisks() > 0; }

bool Faults::TryToDamage(Disk& disk) const {
  if (CountDamagedDisks() < losses_survived_) disk.set_damaged(true);
  return disk.is_damaged();
}

void Faults::ForgetDamage() {
  losses_survived_ = world_.parity();
  for (Machine& machine : world_.machines()) {
    for (const auto& disk : machine.disks()) disk->set_damaged(false);
  }
}

bool Faults::TryToCutPower(Machine& machine) const {
  return world_.setup().store.sync == SyncMode::kAlways ||
         (world_.setup().is_cluster && TryToDamage(*machine.disks()[0]));
}

bool Faults::Crash() {
  Machine* machine = AnyRunning();
  if (machine == nullptr) return false;
  StayDown("crashes", *machine);
  machine->Crash();
  return true;
}

bool Faults::CrashInWrite() {
  using enum Disk::Operation;
  const auto [machine, disk] = AnyDisk();
  TraceFault(disk->Describe("") + " is to stop its server in the middle of a write");
  disk->CrashAt(OneOf(std::array{kAppend, kSync, kUpload, kReplace, kRemove}), [this, machine] {
    Count(&Faults::CrashInWrite);
    const bool loses_power = Chance(0.5) && TryToCutPower(*machine);
    StayDown(loses_power ? "loses power in a write" : "crashes in a write", *machine);
    loses_power ? machine->LosePower() : machine->Crash();
  });
  return true;
}

bool Faults::Restart() {
  Machine* machine = AnyRunning();
  if (machine == nullptr) return false;
  StayDown("is told to stop", *machine);
  machine->Stop();
  return true;
}

bool Faults::LosePower() {
  Machine& machine = *OneOf(world_.members());
  if (!machine.host().has_power || !TryToCutPower(machine)) return false;
  StayDown("loses power", machine);
  machine.LosePower();
  return true;
}

bool Faults::LosePowerEverywhere() {
  if (!world_.setup().is_cluster || world_.setup().store.sync != SyncMode::kAlways) return false;
  for (Machine* machine : world_.members()) {
    StayDown("loses power with all others", *machine);
    machine->LosePower();
  }
  return true;
}

bool Faults::Pause() {
  Machine* machine = AnyRunning();
  if (machine == nullptr) return false;
  Process& process = *machine->host().process;
  Scheduler::Get().SetPaused(process, true);
  Lasts(machine->name() + " is paused", kLongestFault,
        [&process] { Scheduler::Get().SetPaused(process, false); });
  return true;
}

bool Faults::DriftClock() {
  Host& host = world_.setup().is_cluster && Chance(0.2) ? world_.etcd_host()
                                                        : OneOf(world_.members())->host();
  const double rate = 0.98 + 0.04 * Fraction();
  const absl::Duration step = absl::Seconds(Chance(0.5) ? 0 : 10 * Fraction() - 5);
  TraceFault(absl::StrFormat("the clocks of %s run at %.4f, and its time of day is set by %+.3f s",
                             host.name, rate, absl::ToDoubleSeconds(step)));
  host.clock.Adjust(TrueTime(), rate, step);
  return true;
}

bool Faults::WipeDisk() {
  const auto [machine, disk] = AnyDisk();
  if (!TryToDamage(*disk)) return false;
  disk->files().Become({});
  TraceFault(disk->Describe("") + " is wiped");
  // A single server takes an empty drive on as it runs. One of a cluster has to be started anew.
  if (world_.setup().is_cluster) {
    Lasts(machine->name() + " runs without its files", kLongestFault, [this, machine] {
      if (machine->host().process == nullptr) return;
      machine->Crash();
      if (std::ranges::count(world_.members(), machine) > 0) machine->Start();
    });
  }
  return true;
}

bool Faults::RestoreStaleDisk() {
  const auto [machine, disk] = AnyDisk();
  const std::string name = disk->Describe("");
  if (!backups_.contains(name) || Chance(0.5)) {
    backups_[name] = disk->files().contents();
    return false;
  }
  if (!TryToCutPower(*machine) || !TryToDamage(*disk)) return false;
  StayDown(absl::StrCat("is switched off, and ", name, " is put back to an old copy"), *machine);
  machine->LosePower();
  disk->files().Become(backups_[name]);
  return true;
}

bool Faults::RotDisk() {
  const auto [machine, disk] = AnyDisk();
  FaultyDrive::Contents files = disk->files().contents();
  std::erase_if(files, [](const auto& file) { return file.second.empty(); });
  if (files.empty() || !TryToDamage(*disk)) return false;
  const auto [path, contents] = OneOf(files);
  const size_t offset = RandomBits() % contents.size();
  TraceFault(absl::StrCat("a bit flips in byte ", offset, " of ", disk->Describe(path)));
  disk->files().Flip(path, offset);
  return true;
}

bool Faults::FailWrites() {
  const auto [machine, disk] = AnyDisk();
  // A store without parity acknowledges nothing that a failed sync may have dropped.
  const Setup& setup = world_.setup();
  if (!(world_.parity() == 0 && losses_survived_ == 0 && setup.store.sync == SyncMode::kAlways) &&
      !TryToDamage(*disk))
    return false;
  const double chance = OneOf(std::array{0.05, 0.3, 1.0});
  disk->files().SetFaults({.writes = chance, .syncs = chance});
  Lasts(absl::StrFormat("%s fails %g of its writes and syncs", disk->Describe(""), chance),
        kLongestFault, [disk] { disk->files().SetFaults({}); });
  return true;
}

bool Faults::FillDisk() {
  const auto [machine, disk] = AnyDisk();
  disk->set_full(true);
  Lasts(disk->Describe("") + " is full", kLongestFault, [disk] { disk->set_full(false); });
  return true;
}

bool Faults::SlowDisk() {
  const auto [machine, disk] = AnyDisk();
  const absl::Duration slowness = Between(absl::Milliseconds(10), absl::Seconds(15));
  disk->set_slowness(slowness);
  Lasts(absl::StrFormat("%s takes up to %.3f s for each operation", disk->Describe(""),
                        absl::ToDoubleSeconds(slowness)),
        kLongestFault, [disk] { disk->set_slowness({}); });
  return true;
}

bool Faults::RotWorkingCopy() {
  const Machine& machine = *OneOf(world_.members());
  if (FilesBelow(machine.work_folder(), "").empty()) return false;
  if (Chance(0.2)) {
    TraceFault(machine.work_folder() + " is deleted");
    RemoveLocal(machine.work_folder()).IgnoreError();
  } else {
    TraceFault(absl::StrCat("a file in ", machine.work_folder(), " is damaged"));
    RotAnyFile(machine.work_folder(), RandomBits());
  }
  return true;
}

bool Faults::DisturbMessages(const std::string& fault, double Network::Faults::* chance) {
  double& current = world_.network().faults().*chance;
  current = OneOf(std::array{0.003, 0.03, 0.2});
  Lasts(absl::StrFormat("%g of all messages are %s", current, fault), kLongestFault,
        [&current] { current = 0; });
  return true;
}

bool Faults::LoseMessages() { return DisturbMessages("lost", &Network::Faults::lost); }
bool Faults::DelayMessages() { return DisturbMessages("late", &Network::Faults::late); }
bool Faults::RepeatMessages() { return DisturbMessages("repeated", &Network::Faults::repeated); }

void Faults::Block(const std::string& fault,
                   const std::vector<std::pair<Host*, Host*>>& directions) {
  const auto set = [this, directions](bool blocked) {
    for (const auto& [from, to] : directions) world_.network().SetBlocked(*from, *to, blocked);
  };
  set(true);
  Lasts(fault, kLongestFault, [set] { set(false); });
}

bool Faults::PartitionOneWay() {
  Host* from = &OneOf(world_.members())->host();
  Host* to = Chance(0.3) ? &world_.etcd_host() : &OneOf(world_.members())->host();
  if (!world_.setup().is_cluster || from == to) return false;
  if (Chance(0.5)) std::swap(from, to);
  Block(absl::StrCat("nothing from ", from->name, " reaches ", to->name), {{from, to}});
  return true;
}

bool Faults::Isolate() {
  if (!world_.setup().is_cluster) return false;
  Host& host = OneOf(world_.members())->host();
  const bool from_etcd = Chance(0.5);
  std::vector<std::pair<Host*, Host*>> directions;
  if (from_etcd) directions = {{&host, &world_.etcd_host()}, {&world_.etcd_host(), &host}};
  for (Machine* other : world_.members())
    directions.insert(directions.end(), {{&host, &other->host()}, {&other->host(), &host}});
  Block(absl::StrCat(host.name, " is cut off from the other servers", from_etcd ? " and etcd" : ""),
        directions);
  return true;
}

bool Faults::StopEtcd() {
  if (!world_.setup().is_cluster) return false;
  Process& etcd = *world_.etcd_host().process;
  Scheduler::Get().SetPaused(etcd, true);
  Lasts("etcd stands still", kLongestFault, [this, &etcd] {
    if (Chance(0.5)) Scheduler::Get().SpawnIn(etcd, {}, [this] { world_.etcd().RefreshLeases(); });
    Scheduler::Get().SetPaused(etcd, false);
  });
  return true;
}

bool Faults::EndLeaseEarly() {
  if (!world_.etcd().EndAnyLease(RandomBits())) return false;
  TraceFault("etcd ends a lease early");
  return true;
}

bool Faults::Join() {
  const Setup& setup = world_.setup();
  if (!setup.is_cluster || std::ssize(world_.members()) >= setup.drives + kMostExtraServers)
    return false;
  TraceFault(world_.AddMachine().name() + " joins");
  return true;
}

bool Faults::Drain() {
  Machine& machine = *OneOf(world_.members());
  // A late request to undrain a server must not meet a later drain of it.
  if (is_operator_busy_ || std::ssize(world_.members()) <= world_.parity() + 1 ||
      !ever_drained_.insert(machine.name()).second)
    return false;
  TraceFault(machine.name() + " is drained");
  is_operator_busy_ = true;
  world_.StartClient("operator", [this, &machine] {
    sim::Drain(world_, machine,
               Chance(0.3) ? std::optional(kLongestFault * Fraction()) : std::nullopt);
    is_operator_busy_ = false;
  });
  return true;
}

bool Faults::ChangeParity() {
  const Setup& setup = world_.setup();
  const int places = setup.is_cluster ? static_cast<int>(world_.members().size()) : setup.drives;
  const int parity = Between(0, std::min(places - 1, kMostParity));
  if (is_operator_busy_ || parity == world_.parity() || parity < CountDamagedDisks()) return false;
  TraceFault(absl::StrCat("the parity is to be ", parity));
  world_.set_parity(parity);
  losses_survived_ = std::min(losses_survived_, parity);
  is_operator_busy_ = true;
  world_.StartClient("operator", [this] {
    sim::ChangeParity(world_);
    is_operator_busy_ = false;
  });
  return true;
}

bool Faults::KillWorker() {
  if (!job_.KillWorkerInMidCall()) return false;
  TraceFault("a worker is to die in its next update");
  return true;
}

}  // namespace embank::sim
