#include "tests/simulator/job.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/table/partition.h"
#include "storage/base/executor.h"
#include "tests/simulator/calls.h"
#include "tests/simulator/update_sender.h"

namespace embank::sim {
namespace {

constexpr int kWorkers = 2;
constexpr int kReaders = 2;
// Each pair of replicas has steps of its own, so that it never joins a dead pair's round.
constexpr int64_t kStepsPerColumn = 1'000'000;
constexpr absl::Duration kProgressPoll = absl::Milliseconds(50);

}  // namespace

Job::Job(World& world, absl::Duration pause) : world_(world), pause_(pause) {
  CreateTables(world_, kTrained);
  for (int count = 0; count < kWorkers; ++count) StartWorker();
  StartReplicas();
  for (int count = 0; count < kReaders; ++count)
    world_.StartClient(absl::StrCat("reader", count), [this] { Read(); });
}

Job::Worker& Job::StartWorker() {
  Worker& worker = workers_.emplace_back(Worker{.column = model_.TakeColumn()});
  worker.host = &world_.StartClient(absl::StrCat("worker", worker.column),
                                    [this, &worker] { Train(worker); });
  return worker;
}

void Job::StartReplicas() {
  Worker& first = StartWorker();
  Worker& second = StartWorker();
  first.partner = &second;
  second.partner = &first;
  model_.Pair(first.column, second.column);
}

bool Job::KillWorkerInMidCall() {
  Worker& worker = workers_[Between(0, static_cast<int>(workers_.size()) - 1)];
  if (worker.is_doomed || model_.free_columns() < (worker.partner != nullptr ? 2 : 1)) return false;
  worker.is_doomed = true;
  if (worker.partner == nullptr) {
    StartWorker();
  } else {
    worker.partner->is_doomed = true;
    StartReplicas();
  }
  return true;
}

void Job::Train(Worker& worker) {
  Sleep(absl::Microseconds(1));  // Until it has its partner.
  const int lead = worker.partner != nullptr ? std::min(worker.column, worker.partner->column) : 0;
  UpdateSender sender(
      world_, worker.column,
      worker.partner != nullptr ? std::optional(worker.column - lead) : std::nullopt);
  for (bool is_ahead = false;;) {
    if (!is_ahead) Sleep(2 * pause_ * Fraction());
    Model::Update update;
    for (int count = Between(1, 4); count > 0; --count)
      update[Between(0, Model::kRows - 1)] = Between(1, 9);
    const int number = model_.Begin(worker.column, update);
    const std::string what = absl::StrCat("update ", number);
    Trace(absl::StrCat(what, " adds to rows ",
                       absl::StrJoin(update, ", ", absl::PairFormatter(":"))));
    // Of two replicas, the one that completes the round brings the death of both about.
    if (worker.is_doomed &&
        (worker.partner == nullptr || model_.begun()[worker.partner->column] == number)) {
      world_.After(Between(absl::Microseconds(5), absl::Milliseconds(Chance(0.5) ? 2 : 20)),
                   [this, &worker] {
                     for (const Worker* dying : {&worker, worker.partner}) {
                       if (dying == nullptr || dying->host->process == nullptr) continue;
                       Trace(dying->host->name + " dies");
                       Scheduler::Get().Kill(*dying->host->process);
                       dead_columns_.push_back(dying->column);
                     }
                   });
    }
    if (is_ahead || (worker.partner == nullptr && Chance(0.3))) {
      sender.SendEarly(what, update, number);
      if (Chance(0.5)) CheckOwnUpdates(sender, worker.column);
      is_ahead = Chance(0.6);
      if (is_ahead) continue;
      sender.Acknowledge();
    } else {
      sender.Send(what, update, lead * kStepsPerColumn + number, [&](const v1::Writer& writer) {
        RunInBackground([this, writer, column = worker.column, id = update.begin()->first, number] {
          CheckIncluded(writer, column, number, id);
        });
      });
    }
    model_.AcknowledgeAll(worker.column);
    Trace(what + " is acknowledged");
  }
}

void Job::CheckOwnUpdates(UpdateSender& sender, int column) {
  Model::Counts least = model_.acknowledged();
  least[column] = model_.begun()[column];
  const std::vector<float> rows = sender.LookUp();
  model_.CheckLookup("a lookup behind updates", AllIds(), rows, {least, model_.begun()});
}

void Job::CheckIncluded(const v1::Writer& writer, int column, int number, int64_t id) {
  v1::ShardSet only;
  only.set_shards(world_.setup().store.shards.value_or(1));
  only.add_indexes(ShardOf(id, only.shards()));
  std::vector<int64_t> ids = AllIds();
  std::erase_if(ids,
                [&](int64_t other) { return ShardOf(other, only.shards()) != only.indexes(0); });
  Model::Counts least = model_.acknowledged();
  least[column] = number;
  const absl::StatusOr<std::vector<float>> rows =
      OneOf(world_.members())->Call(kQuickCall, IncludingCall(only, ids, writer));
  if (IsTransient(rows.status()) || absl::IsNotFound(rows.status())) return;
  const std::string what = absl::StrCat("a lookup that includes update ", number);
  if (!rows.ok()) Fail(absl::StrCat(what, ": ", rows.status().ToString()));
  model_.CheckLookup(what, ids, *rows, {least, model_.begun()});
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

void Job::AwaitWholeUpdates() {
  for (;; Sleep(kProgressPoll)) {
    const std::vector<int> dead = dead_columns_;
    const Model::Counts acknowledged = model_.acknowledged();
    const std::vector<float> rows =
        world_.Require("a lookup of all rows", kQuickCall, LookupCall(kTrained, AllIds()));
    if (model_.IsWhole(rows, dead, {acknowledged, model_.begun()})) return;
  }
}

void Job::AwaitUpdates() const {
  const Model::Counts before = model_.acknowledged();
  const auto is_behind = [&](const Worker& worker) {
    return !worker.is_doomed && model_.acknowledged()[worker.column] == before[worker.column];
  };
  while (std::ranges::any_of(workers_, is_behind)) Sleep(kProgressPoll);
}

}  // namespace embank::sim
