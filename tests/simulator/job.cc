#include "tests/simulator/job.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/table/partition.h"
#include "storage/base/executor.h"
#include "tests/simulator/calls.h"

namespace embank::sim {
namespace {

constexpr int kWorkers = 3;
constexpr int kReaders = 2;
// A real client splits an update by server, and sends the parts at once under different writers.
constexpr size_t kRoutes = 2;
constexpr absl::Duration kProgressPoll = absl::Milliseconds(50);

}  // namespace

Job::Job(World& world, absl::Duration pause) : world_(world), pause_(pause) {
  CreateTables(world_, kTrained);
  for (int count = 0; count < kWorkers; ++count) StartWorker();
  for (int count = 0; count < kReaders; ++count)
    world_.StartClient(absl::StrCat("reader", count), [this] { Read(); });
}

void Job::StartWorker() {
  Worker& worker = workers_.emplace_back(Worker{.column = *model_.TakeColumn()});
  worker.host = &world_.StartClient(absl::StrCat("worker", worker.column),
                                    [this, &worker] { Train(worker); });
}

bool Job::KillWorkerInMidCall() {
  Worker& worker = workers_[Between(0, static_cast<int>(workers_.size()) - 1)];
  if (worker.is_doomed || !model_.has_free_column()) return false;
  worker.is_doomed = true;
  StartWorker();
  return true;
}

void Job::Train(Worker& worker) {
  std::array<v1::Writer, kRoutes> writers;
  for (v1::Writer& writer : writers) {
    writer = world_.Require<v1::Writer>("opening a writer", kQuickCall,
                                        [](Server& server) { return server.store().OpenWriter(); });
  }
  while (true) {
    Sleep(2 * pause_ * Fraction());
    Model::Update update;
    for (int count = Between(1, 4); count > 0; --count)
      update[Between(0, Model::kRows - 1)] = Between(1, 9);
    std::array<Model::Update, kRoutes> parts;
    for (const auto& [id, amount] : update)
      parts[ShardOf(id, *world_.setup().store.shards) % kRoutes][id] = amount;

    const std::string what = absl::StrCat("update ", model_.Begin(worker.column, update));
    Trace(absl::StrCat(what, " adds to rows ",
                       absl::StrJoin(update, ", ", absl::PairFormatter(":"))));
    if (worker.is_doomed) {
      Scheduler::Get().SpawnIn(*worker.host->process,
                               Between(absl::Microseconds(5), absl::Milliseconds(2)), [&worker] {
                                 Trace("dies");
                                 Scheduler::Get().Kill(*worker.host->process);
                               });
    }
    ParallelFor(kRoutes, [&](size_t route) {
      if (parts[route].empty()) return absl::OkStatus();
      writers[route].set_sequence(writers[route].sequence() + 1);
      world_.Require(what, kQuickCall,
                     UpdateCall(kTrained, worker.column, parts[route], writers[route]));
      return absl::OkStatus();
    }).IgnoreError();
    model_.Acknowledge(worker.column);
    Trace(what + " is acknowledged");
  }
}

void Job::Read() {
  // Each lookup has a thread, so that a server which is silent keeps no other from being asked.
  while (true) {
    Sleep(2 * pause_ * Fraction());
    // A server that is cut off from the others can answer only for its own shards.
    const uint32_t shards = *world_.setup().store.shards;
    std::vector<int64_t> ids = AllIds();
    std::erase_if(ids, [&, shard = RandomBits() % shards, all = Chance(0.2)](int64_t id) {
      return all ? Chance(0.8) : ShardOf(id, shards) != shard;
    });
    RunInBackground([this, ids] { CheckRows(*OneOf(world_.members()), ids); });
  }
}

bool Job::CheckRows(Machine& machine, const std::vector<int64_t>& ids) {
  const Model::Counts acknowledged = model_.acknowledged();
  const absl::StatusOr<std::vector<float>> rows =
      machine.Call(kQuickCall, LookupCall(kTrained, ids));
  if (IsTransient(rows.status())) return false;
  const std::string what = "a lookup on " + machine.name();
  if (!rows.ok()) Fail(absl::StrCat(what, ": ", rows.status().ToString()));
  model_.CheckLookup(what, ids, *rows, {acknowledged, model_.begun()});
  ++checked_lookups_;
  return true;
}

void Job::CheckAllRows(Machine& machine) {
  while (!CheckRows(machine, AllIds())) Sleep(kProgressPoll);
}

void Job::AwaitUpdates() const {
  const Model::Counts before = model_.acknowledged();
  const auto is_behind = [&](const Worker& worker) {
    return !worker.is_doomed && model_.acknowledged()[worker.column] == before[worker.column];
  };
  while (std::ranges::any_of(workers_, is_behind)) Sleep(kProgressPoll);
}

}  // namespace embank::sim
