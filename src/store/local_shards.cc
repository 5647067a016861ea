#include "src/store/local_shards.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/store/sharing.h"
#include "src/table/exact_math.h"
#include "src/table/partly_applied.h"
#include "storage/base/executor.h"
#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr size_t kRowsPerSampleScan = size_t{1} << 15;
constexpr size_t kMostSyncsOfOneCall = 8;

// A file system serves syncs that wait at the same time with one flush of the disk.
absl::Status AwaitDurable(std::vector<std::shared_ptr<Shard>> shards) {
  std::erase_if(shards, [](const auto& shard) { return !shard->MustAwaitDisk(); });
  return ParallelFor(shards.size(), kMostSyncsOfOneCall, [&](size_t i) {
    return PartlyApplied(*shards[i], shards[i]->AwaitDurable());
  });
}

}  // namespace

absl::Status CheckRemembered(const Shard& shard, const Change& change) {
  if (shard.Classify(change.requests) != WriterSet::Verdict::kForgotten) return absl::OkStatus();
  return absl::AbortedError(absl::StrFormat(
      "writer %d has been idle for too long; open a new writer", change.requests.front().writer));
}

absl::Status PartlyApplied(const Shard& shard, const absl::Status& status) {
  if (status.ok()) return status;
  // From a shard, Aborted means that the shard has a new owner. A client would take it to mean that
  // its writer has expired, so it becomes Unavailable.
  return MarkPartlyApplied(
      {absl::IsAborted(status) ? absl::StatusCode::kUnavailable : status.code(),
       absl::StrFormat("shard %s: %s (the call may have reached some shards and not others)",
                       shard.name(), status.message())});
}

absl::Status BeingRebuilt(const Shard& shard) {
  return absl::UnavailableError(absl::StrFormat(
      "the working copy of shard %s was damaged, and is being rebuilt; try again", shard.name()));
}

bool LocalShards::Put(uint32_t index, std::shared_ptr<Shard> shard) {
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

absl::Status LocalShards::ReadRows(std::span<const Read> reads) {
  size_t ids = 0;
  for (const Read& read : reads) ids += read.rows.ids.size();
  return ShareWork(reads.size(), ids, [&](size_t i) {
    ASSIGN_OR_RETURN(const auto shard, Get(reads[i].shard));
    return shard->Read(*reads[i].table, reads[i].rows);
  });
}

absl::StatusOr<int64_t> LocalShards::Apply(std::vector<Write> writes) {
  std::vector<std::shared_ptr<Shard>> shards;
  size_t ids = 0;
  for (const Write& write : writes) {
    ids += write.ids;
    for (const Change::Part& part : write.change.parts) ids += part.ids.size();
    ASSIGN_OR_RETURN(shards.emplace_back(), Get(write.shard));
    RETURN_IF_ERROR(CheckRemembered(*shards.back(), write.change));
  }
  std::atomic<int64_t> evicted = 0;
  {
    const ReaderMutexLock lock(&cut_mu_);
    RETURN_IF_ERROR(ShareWork(writes.size(), ids, [&](size_t i) {
      const absl::StatusOr<int64_t> applied = shards[i]->Apply(std::move(writes[i].Complete()));
      evicted += applied.value_or(0);
      return PartlyApplied(*shards[i], applied.status());
    }));
  }
  RETURN_IF_ERROR(AwaitDurable(std::move(shards)));
  return evicted.load();
}

absl::Status LocalShards::ApplyInRound(const ReplicaInfo& replica_info, std::vector<Write> writes) {
  std::vector<std::shared_ptr<Shard>> shards;
  std::vector<Rounds::Share> shares;
  for (Write& write : writes) {
    ASSIGN_OR_RETURN(shards.emplace_back(), Get(write.shard));
    shares.push_back({shards.back(), std::move(write.Complete())});
  }
  // If a shard is closed, the other replicas go to its next owner, so this one stops waiting.
  ReplicaInfo watchful = replica_info;
  watchful.abandoned = [&] {
    return (replica_info.abandoned && replica_info.abandoned()) ||
           std::ranges::any_of(shards, &Shard::is_closed);
  };
  RETURN_IF_ERROR(rounds_.Join(watchful, std::move(shares)));
  return AwaitDurable(std::move(shards));
}

absl::StatusOr<ScannedRows> LocalShards::Scan(uint32_t shard, const Table& table,
                                              const RowScan& scan, StepFilter filter) {
  ASSIGN_OR_RETURN(const auto found, Get(shard));
  ASSIGN_OR_RETURN(ScannedRows scanned, found->Scan(table, scan));
  std::erase_if(scanned.entries, [&](const ScannedRows::Entry& entry) {
    return IsBefore(entry.last_step, filter.step) != filter.before;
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
    ASSIGN_OR_RETURN(const auto shard, Get(index));
    ASSIGN_OR_RETURN(const auto tables, shard->tables());
    for (const auto& [table, facts] : tables) all[table->number()].Add(facts);
  }
  return all;
}

absl::Status LocalShards::Sync(Shards shards) {
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(const auto shard, Get(index));
    RETURN_IF_ERROR(shard->Sync());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Shard::Pinned>> LocalShards::Capture(Shards shards,
                                                                uint64_t pin_revision,
                                                                absl::FunctionRef<void()> cut,
                                                                absl::FunctionRef<void()> stored) {
  std::vector<std::shared_ptr<Shard>> found;
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(found.emplace_back(), Get(index));
  }
  return Shard::SnapshotTogether(found, cut_mu_, pin_revision, cut, stored);
}

}  // namespace embank
