#include "tests/simulator/scenarios.h"

#include <map>
#include "absl/strings/str_format.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "tests/simulator/calls.h"
#include "tests/simulator/job.h"
#include "tests/simulator/operator.h"

namespace embank::sim {
namespace {

constexpr absl::Duration kJobPause = absl::Milliseconds(200);
// Less than the age at which a snapshot is due by default, which could end a wait by chance.
constexpr absl::Duration kLongestScenario = absl::Minutes(9);

// Creates the tables, and writes every row once.
void Fill(World& world, const std::string& space) {
  CreateTables(world, space);
  Model::Update update;
  for (const int64_t id : AllIds()) update[id] = 1;
  world.Require("an update", kQuickCall, UpdateCall(space, 0, update));
}

Disk& DiskOf(const Machine& machine) { return *machine.disks()[0]; }

void ExpectWhole(World& world, Job& job) {
  for (Machine* machine : world.members()) machine->Start();
  job.AwaitUpdates();
  for (Machine* machine : world.members()) job.CheckAllRows(*machine);
  AwaitHealth(world, /*thorough=*/true);
}

// All drives are equally slow, so none is taken to hang. A table file takes three such steps.
void SlowDownUploads(World& world, absl::Duration step) {
  for (Machine* machine : world.members()) {
    for (const auto& disk : machine->disks()) disk->set_upload_delay(step);
  }
}

// Fails the simulation if the job ever stands still for seconds before `done`.
void ExpectSteadyTraining(Job& job, const Notification& done) {
  constexpr absl::Duration kLongestStall = absl::Seconds(3);
  while (!done.HasBeenNotified()) {
    const absl::Duration start = TrueTime();
    job.AwaitUpdates();
    if (const absl::Duration stall = TrueTime() - start; stall > kLongestStall)
      Fail(absl::StrFormat("training stood still for %.1f s", absl::ToDoubleSeconds(stall)));
  }
}

// Closing a shard waits for its upload. The thread that follows etcd must not, or its server stops
// acknowledging edits and loses its lease.
void DropDuringAnUpload() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 3, 1);
  setup.store.policy.journal_floor_bytes = kGiB;
  World& world = *new World(setup);
  Job& job = *new Job(world, kJobPause);
  Fill(world, "other");

  AwaitHealth(world, /*thorough=*/false);

  const auto sessions = [&] {
    std::vector<uint64_t> all;
    for (Machine* machine : world.members()) all.push_back(machine->server()->node->session());
    return all;
  };
  const std::vector<uint64_t> before = sessions();
  SlowDownUploads(world, absl::Seconds(20));
  for (Machine* machine : world.members()) {
    Scheduler::Get().SpawnIn(*machine->host().process, {}, [machine] {
      for (const auto& shard : (*machine->server()->store().Find("other", 0))->local().all())
        shard->Snapshot().IgnoreError();
    });
  }
  Sleep(absl::Seconds(1));
  auto& dropped = *new Notification;
  RunInBackground([&] {
    DropNamespace(world, "other");
    dropped.Notify();
  });
  ExpectSteadyTraining(job, dropped);
  if (sessions() != before) Fail("a server has lost its lease");
}

// Tables that are larger than the memory need write-backs all the time.
void TrainDuringACheckpointsUploads() {
  Setup setup = Setup::Small(/*is_cluster=*/false, 3, 1);
  setup.store.memory.row_cache_bytes = PagePool::kPageBytes / 2;
  World& world = *new World(setup);
  Job& job = *new Job(world, kJobPause);
  for (int round = 0; round < 5; ++round) job.AwaitUpdates();

  SlowDownUploads(world, absl::Seconds(3));
  const absl::Duration start = TrueTime();
  auto& created = *new Notification;
  RunInBackground([&] {
    CreateCheckpoint(world, kTrained, "slow");
    created.Notify();
  });
  ExpectSteadyTraining(job, created);
  if (TrueTime() - start < absl::Seconds(9)) Fail("the checkpoint has uploaded nothing");
  job.CheckAllRows(*world.members()[0]);
}

// More drives hang than the parity covers, but none has lost anything.
void VerifyWhileDrivesHang() {
  World& world = *new World(Setup::Small(/*is_cluster=*/false, 3, 1));
  Fill(world, kTrained);
  CreateCheckpoint(world, kTrained, "c");
  Machine& machine = *world.members()[0];
  for (const int index : {0, 1}) {
    machine.disks()[index]->set_slowness(absl::Hours(100));
    Sleep(absl::Seconds(40));
  }
  const absl::Status verified = machine.Call(kSlowCall, VerifyCall("c")).status();
  if (!absl::IsUnavailable(verified)) Fail("verifying: " + verified.ToString());
}

// The disk that is gone cannot have had the only synced piece of an acknowledged update.
void ReplaceADiskAfterALossOfPower() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 2, 1));
  Job& job = *new Job(world, kJobPause);
  job.AwaitUpdates();
  for (Machine* machine : world.members()) machine->LosePower();
  DiskOf(*world.members()[0]).files().Become({});
  ExpectWhole(world, job);
}

// One server loses power before it has synced its piece of an update, and the other loses its disk
// once it has had time to acknowledge that update.
void LoseADiskAfterASyncThatMissedOne() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 2, 1));
  Job& job = *new Job(world, kJobPause);
  for (int round = 0; round < 6; ++round) {
    Machine& first = *world.members()[round % 2];
    Machine& second = *world.members()[1 - round % 2];
    DiskOf(first).CrashAt(Disk::Operation::kSync, [&first] { first.LosePower(); });
    Sleep(absl::Seconds(8));
    second.Crash();
    DiskOf(second).files().Become({});
    ExpectWhole(world, job);
  }
}

// The servers are back before their leases end, so each first sees the others' earlier boots.
void LosePowerBrieflyInWrites() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 4, 1));
  Job& job = *new Job(world, kJobPause);
  for (int round = 0; round < 8; ++round) {
    auto& struck = *new Notification;
    DiskOf(*world.members()[0]).CrashAt(Disk::Operation::kSync, [&] {
      world.After({}, [&] {
        for (Machine* machine : world.members()) machine->LosePower();
        struck.Notify();
      });
      Sleep(absl::InfiniteDuration());
    });
    struck.WaitForNotification();
    for (Machine* machine : world.members()) machine->Start();
    world.network().faults().late = 0.05;
    Sleep(absl::Seconds(3));
    world.network().faults().late = 0;
    ExpectWhole(world, job);
  }
}

// A record is torn on the drives of one segment, and the next segment is on others.
void LosePowerOnPartOfACluster() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 6, 1);
  setup.store.shards = 1;
  World& world = *new World(setup);
  Job& job = *new Job(world, absl::Milliseconds(5));
  for (int round = 0; round < 10; ++round) {
    job.AwaitUpdates();
    Sleep(absl::Milliseconds(10) * Fraction());
    for (int count = 0; count < 2; ++count) OneOf(world.members())->LosePower();
    Sleep(Between(absl::Milliseconds(100), absl::Seconds(4)));
    for (Machine* machine : world.members()) machine->Crash();
    for (Machine* machine : world.members()) machine->Start();
  }
  ExpectWhole(world, job);
}

// The only server that has the journal's tail goes silent after the other, which has lost that tail
// with its power, has listed its files.
void CrashWhileTheTailIsRead() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 2, 1);
  setup.store.sync = SyncMode::kInterval;
  World& world = *new World(setup);
  Job& job = *new Job(world, absl::Milliseconds(20));
  Machine& first = *world.members()[0];
  Machine& second = *world.members()[1];
  for (int round = 0; round < 3; ++round) {
    job.AwaitUpdates();
    first.LosePower();
    Sleep(absl::Seconds(1));
    // A recovery syncs each file before it reads it.
    DiskOf(second).CrashAt(Disk::Operation::kSync, [&] {
      world.After(absl::Milliseconds(Between(20, 200)), [&] { second.Start(); });
      second.Crash();
    });
    world.AddMachine();
    first.Start();
    Sleep(absl::Seconds(5));
    DiskOf(second).CrashAt({}, nullptr);
    ExpectWhole(world, job);
  }
}

// The tail of one segment is lost on the server that has lost power, and whole on the one that is
// away. A later segment is on a third server, which has no part in that.
void LosePowerBehindALaterSegment() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 2, 1);
  setup.store.sync = SyncMode::kInterval;
  setup.store.policy.journal_floor_bytes = kGiB;
  World& world = *new World(setup);
  Job& job = *new Job(world, absl::Milliseconds(10));
  Machine& first = *world.members()[0];
  Machine& second = *world.members()[1];
  Sleep(absl::Seconds(5) + absl::Seconds(1) * Fraction());
  DiskOf(first).set_full(true);
  world.network().SetBlocked(first.host(), second.host(), true);
  Sleep(absl::Seconds(4));
  world.AddMachine();
  DiskOf(first).set_full(false);
  DiskOf(first).CrashAt(Disk::Operation::kUpload, [&] {
    world.After(absl::Milliseconds(100), [&] { first.Start(); });
    first.LosePower();
  });
  Sleep(absl::Seconds(10));
  DiskOf(first).CrashAt({}, nullptr);
  world.network().SetBlocked(first.host(), second.host(), false);
  ExpectWhole(world, job);
}

// One drive of the newest segment is away, and the other is put back to before that segment.
void RestoreAStaleDiskWhileAServerIsAway() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 3, 1);
  setup.store.policy = {};
  World& world = *new World(setup);
  Job& job = *new Job(world, kJobPause);
  Machine& stale = *world.members()[0];
  Machine& away = *world.members()[1];
  Machine& full = *world.members()[2];
  Sleep(absl::Seconds(5));
  const FaultyDrive::Contents backup = DiskOf(stale).files().contents();
  DiskOf(full).set_full(true);
  Sleep(absl::Milliseconds(300));
  job.AwaitUpdates();
  away.Crash();
  stale.LosePower();
  DiskOf(stale).files().Become(backup);
  DiskOf(full).set_full(false);
  stale.Start();
  Sleep(absl::Seconds(10));
  ExpectWhole(world, job);
}

// The owner tries narrower and narrower sets of drives before it notices that it reaches none.
void IsolateAnOwnerForGood() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 3, 1);
  setup.store.shards = 8;
  World& world = *new World(setup);
  world.AddMachine();
  Job& job = *new Job(world, absl::Milliseconds(20));
  Sleep(absl::Seconds(5));
  Host& isolated = world.members()[0]->host();
  for (Machine* other : world.members()) {
    world.network().SetBlocked(isolated, other->host(), true);
    world.network().SetBlocked(other->host(), isolated, true);
  }
  for (int round = 0; round < 20; ++round) job.AwaitUpdates();
  job.CheckAllRows(*world.members()[1]);
}

// A drive that has hung once is as good as any other when it is back.
void RestoreAfterEachDriveHasHung() {
  World& world = *new World(Setup::Small(/*is_cluster=*/false, 3, 1));
  Job& job = *new Job(world, kJobPause);
  for (const auto& disk : world.members()[0]->disks()) {
    disk->set_slowness(absl::Seconds(30));
    Sleep(absl::Seconds(15));
    disk->set_slowness({});
    ExpectWhole(world, job);
  }
  CreateCheckpoint(world, kTrained, "c");
  world.Require("restoring", kSlowCall, RestoreCall("c", "copy", std::nullopt));
}

// Nothing reads these files until the server starts again.
void RotALabelAndFences() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 3, 1));
  Job& job = *new Job(world, kJobPause);
  // A shard's first opening has nobody to fence.
  job.AwaitUpdates();
  for (Machine* machine : world.members()) machine->Crash();
  ExpectWhole(world, job);
  Machine& machine = *world.members()[0];
  int flipped = 0;
  for (const auto& [path, contents] : DiskOf(machine).files().contents()) {
    if (path != "member" && !path.ends_with("/fence")) continue;
    DiskOf(machine).files().Flip(path, contents.size() - 1);
    ++flipped;
  }
  if (flipped < 2) Fail("the drive has no label or no fence");
  Sleep(absl::Seconds(1));
  machine.Crash();
  ExpectWhole(world, job);
}

// With nothing to write back, a snapshot's listing of the folder is the first to miss it.
void CheckpointWithoutWorkingCopies() {
  World& world = *new World(Setup::Small(/*is_cluster=*/false, 3, 1));
  Fill(world, kTrained);
  CreateCheckpoint(world, kTrained, "before");
  RemoveLocal(world.members()[0]->work_folder()).IgnoreError();
  const absl::Duration start = TrueTime();
  CreateCheckpoint(world, kTrained, "after");
  if (TrueTime() - start > absl::Seconds(10)) Fail("the checkpoint had to wait for a scrub");
}

// A local folder that goes missing says nothing about the checkpoint's files.
void RestoreWhileWorkingCopiesAreDeleted() {
  World& world = *new World(Setup::Small(/*is_cluster=*/false, 3, 1));
  Fill(world, kTrained);
  CreateCheckpoint(world, kTrained, "c");
  Machine& machine = *world.members()[0];
  for (int round = 0; round < 30; ++round) {
    world.After(absl::Milliseconds(60) * Fraction(),
                [&machine] { RemoveLocal(machine.work_folder()).IgnoreError(); });
    world.Require("restoring", kSlowCall, RestoreCall("c", "copy", std::nullopt));
  }
}

// Until a drain is done, the server may have the only pieces of a file.
void CrashInADrain() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 2, 0));
  Fill(world, kTrained);
  CreateCheckpoint(world, kTrained, "c");
  Machine& drained = *world.members()[0];
  Machine& other = *world.members()[1];
  DiskOf(other).set_upload_delay(absl::Seconds(4));
  RunInBackground([&] { Drain(world, drained, std::nullopt); });
  Sleep(absl::Seconds(1));
  drained.Crash();
  Sleep(absl::Seconds(10));
  DiskOf(other).set_upload_delay({});
  world.After(absl::Seconds(20), [&drained] { drained.Start(); });
  world.Require("verifying", kSlowCall, VerifyCall("c"));
}

// A healing may miss a checkpoint's manifest when it lists the files, and reach it a moment later.
void DrainAServerThatIsOftenOutOfReach() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 2, 0);
  setup.store.shards = 1;
  World& world = *new World(setup);
  Fill(world, kTrained);
  CreateCheckpoint(world, kTrained, "c");
  for (int round = 0; round < 8; ++round) {
    Fill(world, kTrained);
    CreateCheckpoint(world, kTrained, absl::StrCat("later", round));
    Machine& drained = *world.members()[0];
    world.AddMachine();
    AwaitHealth(world, /*thorough=*/false);
    world.network().faults().lost = 0.03;
    world.After(absl::Seconds(20), [&world] { world.network().faults().lost = 0; });
    Drain(world, drained, std::nullopt);
    world.Require("verifying", kSlowCall, VerifyCall("c"));
  }
}

// The journals' syncs fail for want of the other server, and only a snapshot would end that.
void DamageWorkingCopiesDuringAPartition() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 2, 0);
  setup.store.sync = SyncMode::kInterval;
  World& world = *new World(setup);
  Job& job = *new Job(world, absl::Milliseconds(20));
  job.AwaitUpdates();
  Machine& machine = *world.members()[0];
  Host& other = world.members()[1]->host();
  DiskOf(*world.members()[1]).CrashAt(Disk::Operation::kSync, [&] {
    world.network().SetBlocked(other, machine.host(), true);
    world.network().SetBlocked(machine.host(), other, true);
    RemoveLocal(machine.work_folder()).IgnoreError();
    RemoveLocal(world.members()[1]->work_folder()).IgnoreError();
  });
  Sleep(absl::Milliseconds(3500));
  world.network().SetBlocked(other, machine.host(), false);
  world.network().SetBlocked(machine.host(), other, false);
  ExpectWhole(world, job);
}

// An update stands still in its append until its shard has a new owner, and its own server a new
// session. It then starts a segment on drives that take that server's calls again.
void WakeInAnUpdateAfterAFailover() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 3, 1);
  setup.store.shards = 1;
  setup.store.sync = SyncMode::kInterval;
  setup.store.policy = {};
  setup.drive_timeout = absl::Seconds(30);
  World& world = *new World(setup);
  Fill(world, kTrained);
  Sleep(absl::Seconds(2));
  const auto owns_shard = [](Machine* machine) {
    return !machine->server()->store().shards().empty();
  };
  Machine& former = **std::ranges::find_if(world.members(), owns_shard);
  const auto cut_off = [&](bool blocked) {
    world.network().SetBlocked(former.host(), world.etcd_host(), blocked);
    for (Machine* other : world.members())
      world.network().SetBlocked(former.host(), other->host(), blocked);
  };
  cut_off(true);
  DiskOf(former).CrashAt(Disk::Operation::kAppend, [&] {
    Sleep(absl::Seconds(10));
    if (std::ranges::count_if(world.members(), owns_shard) < 2) Fail("the shard has not moved");
    cut_off(false);
    Sleep(absl::Seconds(10));
  });
  const absl::Status updated = former.Call(kSlowCall, UpdateCall(kTrained, 0, {{0, 1}})).status();
  Trace("the former owner answers: " + updated.ToString());
  if (updated.ok() && world.Require("a lookup", kQuickCall, LookupCall(kTrained, {0}))[0] != 2)
    Fail("a former owner has acknowledged an update that the shard lacks");
}

// A successor stores no rows before it serves, so slow uploads do not delay a failover. The next
// successor then has to replay the journals of both former owners.
void FailOverTwiceDuringSlowUploads() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 5, 2);
  setup.store.shards = 1;
  setup.store.policy = {};
  World& world = *new World(setup);
  Job& job = *new Job(world, kJobPause);
  AwaitHealth(world, /*thorough=*/false);
  SlowDownUploads(world, absl::Seconds(20));
  for (int failover = 0; failover < 2; ++failover) {
    job.AwaitUpdates();
    const auto has_shard = [](const Machine* machine) {
      return machine->server() != nullptr && !machine->server()->store().shards().empty();
    };
    (*std::ranges::find_if(world.members(), has_shard))->LosePower();
    const absl::Duration start = TrueTime();
    while (std::ranges::none_of(world.members(), has_shard)) Sleep(absl::Milliseconds(100));
    if (TrueTime() - start > absl::Seconds(10)) Fail("the failover has waited for an upload");
  }
  SlowDownUploads(world, {});
  ExpectWhole(world, job);
}

// Once the change is done, the loss of that many disks is survived, and their servers' journals
// too.
void RaiseTheParityAndLoseDisks() {
  World& world = *new World(Setup::Small(/*is_cluster=*/true, 4, 0));
  Job& job = *new Job(world, kJobPause);
  job.AwaitUpdates();
  world.set_parity(2);
  ChangeParity(world);
  for (const int index : {0, 1}) {
    world.members()[index]->LosePower();
    DiskOf(*world.members()[index]).files().Become({});
  }
  ExpectWhole(world, job);
}

// The healing after the change misses a shard that is still being opened, whose journal starts with
// the former parity. No update follows, so no other snapshot replaces that journal.
void RaiseTheParityWhileAShardOpens() {
  Setup setup = Setup::Small(/*is_cluster=*/true, 3, 0);
  setup.store.shards = 1;
  setup.store.policy = {};
  setup.store.sync = SyncMode::kInterval;  // An opening then takes a snapshot.
  World& world = *new World(setup);
  Fill(world, kTrained);
  AwaitHealth(world, /*thorough=*/false);
  world.Require("an update", kQuickCall, UpdateCall(kTrained, 0, {{0, 1}}));
  SlowDownUploads(world, absl::Seconds(10));
  for (Machine* machine : world.members()) machine->Crash();
  for (Machine* machine : world.members()) machine->Start();
  Sleep(absl::Seconds(15));
  world.set_parity(1);
  world.Require<v1::SetParityResponse>("changing the parity", kSlowCall,
                                       [](Server& one) { return one.deployment->SetParity(1); });
  Sleep(absl::Seconds(5));
  const auto status = world.Require<v1::GetStatusResponse>(
      "status", kSlowCall, [](Server& one) { return one.deployment->GetStatus(); });
  if (status.redundancy().losses_survived() != 0) Fail("the status overstates the redundancy");
  ChangeParity(world);
  SlowDownUploads(world, {});
  for (Machine* machine : world.members()) {
    machine->LosePower();
    DiskOf(*machine).files().Become({});
    machine->Start();
    if (world.Require("a lookup", kQuickCall, LookupCall(kTrained, {0}))[0] != 2)
      Fail("an update is lost");
    AwaitHealth(world, /*thorough=*/true);
  }
}

const std::map<std::string, void (*)()>& Scenarios() {
  static const std::map<std::string, void (*)()> all = {
      {"checkpoint-without-working-copies", CheckpointWithoutWorkingCopies},
      {"crash-in-drain", CrashInADrain},
      {"crash-while-tail-is-read", CrashWhileTheTailIsRead},
      {"damage-during-partition", DamageWorkingCopiesDuringAPartition},
      {"drain-out-of-reach", DrainAServerThatIsOftenOutOfReach},
      {"drop-during-upload", DropDuringAnUpload},
      {"fail-over-twice", FailOverTwiceDuringSlowUploads},
      {"isolate-for-good", IsolateAnOwnerForGood},
      {"lose-disk-after-missed-sync", LoseADiskAfterASyncThatMissedOne},
      {"lose-power-behind-later-segment", LosePowerBehindALaterSegment},
      {"lose-power-briefly", LosePowerBrieflyInWrites},
      {"lose-power-on-part", LosePowerOnPartOfACluster},
      {"raise-parity", RaiseTheParityAndLoseDisks},
      {"raise-parity-during-opening", RaiseTheParityWhileAShardOpens},
      {"replace-disk-after-power-loss", ReplaceADiskAfterALossOfPower},
      {"restore-after-hangs", RestoreAfterEachDriveHasHung},
      {"restore-without-working-copies", RestoreWhileWorkingCopiesAreDeleted},
      {"rot-label-and-fences", RotALabelAndFences},
      {"stale-disk-while-away", RestoreAStaleDiskWhileAServerIsAway},
      {"train-during-checkpoint", TrainDuringACheckpointsUploads},
      {"verify-while-drives-hang", VerifyWhileDrivesHang},
      {"wake-after-failover", WakeInAnUpdateAfterAFailover},
  };
  return all;
}

}  // namespace

std::vector<std::string> ScenarioNames() {
  std::vector<std::string> names;
  for (const auto& [name, run] : Scenarios()) names.push_back(name);
  return names;
}

void RunScenario(const std::string& name) {
  Trace("scenario " + name);
  Scheduler::Get().set_preemption({.brief = 0.02});
  RunInBackground([name] {
    Sleep(kLongestScenario);
    Scheduler::Get().FailWithStacks(name + " does not end");
  });
  Scenarios().at(name)();
}

}  // namespace embank::sim
