#include "src/store/local_shards.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "src/store/sharing.h"
#include "src/table/exact_math.h"
#include "src/table/in_doubt.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr size_t kRowsPerSampleScan = size_t{1} << 15;
// Applying fewer ids takes less time than waking the thread that would write them meanwhile.
constexpr size_t kLeastIdsToOverlap = 512;
constexpr absl::Duration kLongestWaitForOutcomes = absl::Seconds(1);
constexpr absl::Duration kOutcomePoll = absl::Milliseconds(5);
constexpr absl::Duration kLongestWaitForUpdates = absl::Seconds(5);
constexpr absl::Duration kLongestUnusedHold = absl::Seconds(5);

size_t IdsIn(const std::vector<Owner::Write>& writes) {
  size_t ids = 0;
  for (const Owner::Write& write : writes) {
    ids += write.ids;
    for (const Change::Part& part : write.change.parts) ids += part.ids.size();
  }
  return ids;
}

// Adds up the votes of these shards, on which there is work for that many ids. One that fails does
// not keep the others from committing.
absl::StatusOr<Votes> CollectVotes(const std::vector<std::shared_ptr<Shard>>& shards, size_t ids,
                                   absl::FunctionRef<absl::StatusOr<Votes>(size_t)> ask) {
  std::vector<absl::StatusOr<Votes>> each(shards.size());
  RETURN_IF_ERROR(ShareWork(shards.size(), ids, [&](size_t i) {
    each[i] = ask(i);
    return absl::OkStatus();
  }));
  Votes all;
  for (size_t i = 0; i < shards.size(); ++i) {
    RETURN_IF_ERROR(InDoubt(*shards[i], each[i].status()));
    all.Add(*each[i]);
  }
  return all;
}

absl::Status HoldHasEnded() {
  return absl::UnavailableError(
      "a server has let updates go on before the checkpoint's cut, as another was slow; try again");
}

absl::Status AwaitDurable(const std::vector<std::shared_ptr<Shard>>& shards) {
  for (const auto& shard : shards) RETURN_IF_ERROR(InDoubt(*shard, shard->AwaitDurable()));
  return absl::OkStatus();
}

}  // namespace

absl::Status WriterHasExpired(RequestId request) {
  return absl::AbortedError(
      absl::StrFormat("writer %d has been idle for too long; open a new writer", request.writer));
}

absl::Status CheckRemembered(const Shard& shard, const Change& change) {
  if (shard.Classify(change.requests) != WriterSet::Verdict::kForgotten) return absl::OkStatus();
  return WriterHasExpired(change.requests.front());
}

absl::Status InDoubt(const Shard& shard, const absl::Status& status) {
  if (status.ok()) return status;
  // From a shard, Aborted means that the shard has a new owner. A client would take it to mean that
  // its writer has expired, so it becomes Unavailable.
  return MayTakeEffect({absl::IsAborted(status) ? absl::StatusCode::kUnavailable : status.code(),
                        absl::StrFormat("shard %s: %s", shard.name(), status.message())});
}

absl::Status BeingRebuilt(const Shard& shard) {
  return absl::UnavailableError(absl::StrFormat(
      "the working copy of shard %s was damaged, and is being rebuilt; try again", shard.name()));
}

bool LocalShards::Put(uint32_t index, std::shared_ptr<Shard> shard) {
  for (const auto& [table, facts] : shard->tables().value_or(std::vector<RowStore::TableState>())) {
    if (facts.step) steps_.NoteReported(table->number(), *facts.step);
  }
  const MutexLock lock(&mu_);
  if (!closed_.ok()) return false;
  EMBANK_INVARIANT(!shards_[index], "shard ", shard->name(), " is open twice on one server");
  shards_[index] = std::move(shard);
  absences_[index] = absl::OkStatus();
  return true;
}

std::shared_ptr<Shard> LocalShards::Take(uint32_t index, absl::Status reason) {
  const MutexLock lock(&mu_);
  absences_[index] = std::move(reason);
  return std::exchange(shards_[index], nullptr);
}

std::vector<std::shared_ptr<Shard>> LocalShards::TakeAll(const absl::Status& reason) {
  std::vector<std::shared_ptr<Shard>> taken;
  {
    const MutexLock lock(&mu_);
    closed_.Update(reason);
    taken = std::exchange(shards_, std::vector<std::shared_ptr<Shard>>(shards_.size()));
  }
  std::erase(taken, nullptr);
  for (const auto& shard : taken) shard->StopServing(reason);
  return taken;
}

absl::Status LocalShards::absence(uint32_t index) const {
  const ReaderMutexLock lock(&mu_);
  return !closed_.ok() || index >= absences_.size() ? closed_ : absences_[index];
}

std::vector<uint32_t> LocalShards::indexes() const {
  const ReaderMutexLock lock(&mu_);
  std::vector<uint32_t> here;
  for (uint32_t index = 0; index < shards_.size(); ++index) {
    if (shards_[index]) here.push_back(index);
  }
  return here;
}

std::shared_ptr<Shard> LocalShards::at(uint32_t index) const {
  const ReaderMutexLock lock(&mu_);
  return index < shards_.size() ? shards_[index] : nullptr;
}

std::vector<std::shared_ptr<Shard>> LocalShards::all() const {
  const ReaderMutexLock lock(&mu_);
  std::vector<std::shared_ptr<Shard>> here = shards_;
  std::erase(here, nullptr);
  return here;
}

absl::StatusOr<std::shared_ptr<Shard>> LocalShards::Get(uint32_t index) const {
  if (std::shared_ptr<Shard> shard = at(index)) return shard;
  RETURN_IF_ERROR(absence(index));
  return absl::UnavailableError(
      absl::StrFormat("shard %d is on its way between servers; try again", index));
}

absl::StatusOr<std::shared_ptr<Shard>> LocalShards::GetCurrent(uint32_t index) const {
  ASSIGN_OR_RETURN(std::shared_ptr<Shard> shard, Get(index));
  for (absl::Duration waited; shard->pending().has_recovered(); waited += kOutcomePoll) {
    if (waited >= kLongestWaitForOutcomes) {
      return absl::UnavailableError(absl::StrFormat(
          "shard %s has yet to learn from the other shards whether its last updates took effect; "
          "see `embank status` if this lasts",
          shard->name()));
    }
    Sleep(kOutcomePoll);
  }
  return shard;
}

absl::StatusOr<std::vector<std::shared_ptr<Shard>>> LocalShards::GetAll(Shards shards) const {
  std::vector<std::shared_ptr<Shard>> found;
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(found.emplace_back(), Get(index));
  }
  return found;
}

absl::Status LocalShards::ReadRows(std::span<const Read> reads) {
  size_t ids = 0;
  for (const Read& read : reads) ids += read.rows.ids.size();
  return ShareWork(reads.size(), ids, [&](size_t i) {
    ASSIGN_OR_RETURN(const auto shard, GetCurrent(reads[i].shard));
    return shard->Read(*reads[i].table, reads[i].rows);
  });
}

absl::StatusOr<int64_t> LocalShards::Apply(std::vector<Write> writes) {
  return ApplyTogether(std::move(writes), /*wait=*/true);
}

absl::Status LocalShards::ApplyWithoutWaiting(std::vector<Write> writes) {
  return ApplyTogether(std::move(writes), /*wait=*/false).status();
}

absl::StatusOr<int64_t> LocalShards::ApplyTogether(std::vector<Write> writes, bool wait) {
  if (writes.empty()) return 0;
  // Accept takes the shards' locks in this order.
  std::ranges::sort(writes, {}, &Write::shard);
  if (std::ranges::adjacent_find(writes, {}, &Write::shard) != writes.end())
    return absl::InvalidArgumentError("the call has two changes for one shard; send one for each");
  std::vector<std::shared_ptr<Shard>> shards;
  for (const Write& write : writes) {
    ASSIGN_OR_RETURN(shards.emplace_back(), GetCurrent(write.shard));
    RETURN_IF_ERROR(CheckRemembered(*shards.back(), write.change));
  }
  const size_t ids = IdsIn(writes);
  std::vector<std::shared_ptr<Shard::Staged>> staged(writes.size());
  RETURN_IF_ERROR(ShareWork(writes.size(), ids, [&](size_t i) {
    staged[i] = std::make_shared<Shard::Staged>(shards[i].get(), std::move(writes[i].Complete()));
    return InDoubt(*shards[i], shards[i]->Preload(staged[i]->change));
  }));
  std::atomic<int64_t> evicted = 0;
  {
    const ChangeGate::Pass pass(gate_);
    const StepOrder::Application application(steps_);
    for (const auto& one : staged) steps_.Stamp(one->change);
    RETURN_IF_ERROR(InDoubt(*shards.front(), Shard::Accept(staged)));
    if (!wait || ids >= kLeastIdsToOverlap) shards.front()->journal().StartWriting();
    RETURN_IF_ERROR(ShareWork(shards.size(), ids, [&](size_t i) {
      RETURN_IF_ERROR(InDoubt(*shards[i], shards[i]->ApplyAccepted(*staged[i])));
      evicted += staged[i]->evicted_rows;
      return absl::OkStatus();
    }));
  }
  if (wait) RETURN_IF_ERROR(AwaitDurable(shards));
  return evicted.load();
}

absl::StatusOr<Votes> LocalShards::Prepare(std::vector<Write> writes) {
  std::vector<std::shared_ptr<Shard>> shards;
  for (const Write& write : writes) {
    ASSIGN_OR_RETURN(shards.emplace_back(), GetCurrent(write.shard));
  }
  // A shard that has forgotten the writer refuses before any other prepares. Otherwise a crash in
  // between would leave it unable to say whether it has applied the update.
  for (size_t i = 0; i < shards.size(); ++i) {
    if (CheckRemembered(*shards[i], writes[i].change).ok()) continue;
    const ChangeGate::Pass pass(gate_);
    RETURN_IF_ERROR(InDoubt(*shards[i], shards[i]->PrepareUpdate(writes[i].Complete()).status()));
    RETURN_IF_ERROR(InDoubt(*shards[i], shards[i]->Sync()));
  }
  Votes votes;
  {
    const ChangeGate::Pass pass(gate_);
    ASSIGN_OR_RETURN(votes, CollectVotes(shards, IdsIn(writes), [&](size_t i) {
                       steps_.Stamp(writes[i].Complete());
                       return shards[i]->PrepareUpdate(std::move(writes[i].change));
                     }));
  }
  RETURN_IF_ERROR(AwaitDurable(shards));
  return votes;
}

absl::StatusOr<Votes> LocalShards::Commit(Shards shards, RequestId request) {
  ASSIGN_OR_RETURN(const auto found, GetAll(shards));
  size_t ids = 0;
  for (const auto& shard : found) ids += shard->pending().IdsOf(request);
  return CollectVotes(found, ids, [&](size_t i) { return CommitIn(*found[i], request); });
}

absl::StatusOr<Votes> LocalShards::CommitIn(Shard& shard, RequestId request) {
  const StepOrder::Application application(steps_);
  return shard.CommitUpdate(request, [&](const Change& change) { return steps_.StampsOf(change); });
}

absl::StatusOr<Votes> LocalShards::Query(Shards shards, const TransactionId& id,
                                         bool refuse_if_missing) {
  ASSIGN_OR_RETURN(const auto found, GetAll(shards));
  ASSIGN_OR_RETURN(const Votes votes, CollectVotes(found, 0, [&](size_t i) {
                     return found[i]->QueryUpdate(id, refuse_if_missing);
                   }));
  RETURN_IF_ERROR(AwaitDurable(found));
  return votes;
}

absl::StatusOr<Votes> LocalShards::JoinRound(const ReplicaInfo& replica_info,
                                             std::vector<Write> writes) {
  std::vector<std::shared_ptr<Shard>> shards;
  std::vector<Rounds::Share> shares;
  for (Write& write : writes) {
    ASSIGN_OR_RETURN(shards.emplace_back(), GetCurrent(write.shard));
    shares.push_back({shards.back(), std::move(write.Complete())});
  }
  // If a shard is closed, the other replicas go to its next owner, so this one stops waiting.
  ReplicaInfo watchful = replica_info;
  watchful.abandoned = [&] {
    return (replica_info.abandoned && replica_info.abandoned()) ||
           std::ranges::any_of(shards, &Shard::is_closed);
  };
  ASSIGN_OR_RETURN(const Votes votes, rounds_.Join(watchful, std::move(shares)));
  RETURN_IF_ERROR(AwaitDurable(shards));
  return votes;
}

absl::StatusOr<ScannedRows> LocalShards::Scan(uint32_t shard, const Table& table,
                                              const RowScan& scan, StepFilter filter) {
  ASSIGN_OR_RETURN(const auto found, GetCurrent(shard));
  ASSIGN_OR_RETURN(ScannedRows scanned, found->Scan(table, scan));
  std::erase_if(scanned.entries, [&](const ScannedRows::Entry& entry) {
    if (filter.before) return !IsBefore(entry.last_step, filter.step);
    return IsBefore(entry.last_step, filter.step - (entry.is_late != 0 ? 1 : 0));
  });
  return scanned;
}

absl::StatusOr<Sampler::Result> LocalShards::Sample(Shards shards, const Table& table,
                                                    const Sampler::Settings& settings) {
  const StandardArithmetic arithmetic;
  Sampler sampler(settings);
  for (const uint32_t shard : shards) {
    for (RowScan scan{.limit = kRowsPerSampleScan};;) {
      ASSIGN_OR_RETURN(const ScannedRows scanned, Scan(shard, table, scan, {}));
      for (const ScannedRows::Entry& entry : scanned.entries) sampler.Offer(entry.id, entry.count);
      if (scanned.is_final()) break;
      scan.first = scanned.last + 1;
    }
  }
  return std::move(sampler).Finish();
}

absl::StatusOr<Owner::FactsByTable> LocalShards::Facts(Shards shards) {
  FactsByTable all;
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(const auto shard, GetCurrent(index));
    ASSIGN_OR_RETURN(const auto tables, shard->tables());
    for (const auto& [table, facts] : tables) all[table->number()].Add(facts);
  }
  return all;
}

absl::Status LocalShards::NoteSteps(const std::map<uint32_t, int64_t>& steps) {
  for (const auto& [table, step] : steps) steps_.NoteReported(table, step);
  if (steps_.AwaitApplications(kLongestWaitForUpdates)) return absl::OkStatus();
  return absl::UnavailableError(
      "the tables' steps are not known while updates are held up; try again");
}

absl::StatusOr<std::vector<ShardVersion>> LocalShards::Versions(Shards shards, const Table& table,
                                                                bool durable) {
  std::vector<std::shared_ptr<Shard>> found;
  std::vector<ShardVersion> versions;
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(found.emplace_back(), GetCurrent(index));
    ASSIGN_OR_RETURN(versions.emplace_back(), found.back()->VersionOf(table.number()));
  }
  for (const auto& shard : found) {
    const absl::Status made = durable ? shard->MakeDurable() : absl::OkStatus();
    RETURN_IF_ERROR(absl::IsAborted(made) ? absl::UnavailableError(made.message()) : made);
  }
  return versions;
}

absl::Status LocalShards::Compact(Shards shards) {
  ASSIGN_OR_RETURN(const auto found, GetAll(shards));
  for (const auto& shard : found) RETURN_IF_ERROR(InDoubt(*shard, shard->Compact()));
  return absl::OkStatus();
}

absl::Status LocalShards::Sync(Shards shards) {
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(const auto shard, Get(index));
    RETURN_IF_ERROR(shard->Sync());
  }
  return absl::OkStatus();
}

absl::Status LocalShards::AwaitSnapshots(Shards shards) {
  ASSIGN_OR_RETURN(const auto found, GetAll(shards));
  for (const auto& shard : found) shard->AwaitSnapshots();
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> LocalShards::Hold(Shards shards) {
  RETURN_IF_ERROR(GetAll(shards).status());
  const uint64_t ticket = gate_.Close();
  if (absl::Status settled = settle_pending_(); !settled.ok()) {
    gate_.Open(ticket);
    return settled;
  }
  if (!gate_.OpenAfter(ticket, kLongestUnusedHold)) return HoldHasEnded();
  return ticket;
}

absl::Status LocalShards::Release(uint64_t ticket) {
  gate_.Open(ticket);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Shard::Pinned>> LocalShards::Capture(Shards shards, uint64_t ticket,
                                                                uint64_t pin_revision,
                                                                absl::FunctionRef<void()> cut,
                                                                absl::FunctionRef<void()> stored) {
  if (!gate_.OpenAfter(ticket, absl::InfiniteDuration())) return HoldHasEnded();
  const absl::Cleanup release = [&] { gate_.Open(ticket); };
  ASSIGN_OR_RETURN(const auto found, GetAll(shards));
  bool was_held = false;
  const auto end_hold = [&] {
    was_held = gate_.Open(ticket);
    if (was_held) cut();
  };
  ASSIGN_OR_RETURN(auto pinned, Shard::SnapshotTogether(found, pin_revision, end_hold, stored));
  if (!was_held) return HoldHasEnded();
  return pinned;
}

}  // namespace embank
