#include "src/store/maintenance/maintenance.h"

#include <algorithm>
#include <functional>
#include <map>
#include "storage/base/clock.h"
#include "storage/base/log.h"

namespace embank {
namespace {

constexpr absl::Duration kSyncPause = absl::Milliseconds(200);
constexpr absl::Duration kTrimPause = absl::Seconds(1);
constexpr absl::Duration kIdlePause = absl::Milliseconds(20);
constexpr absl::Duration kFailurePause = absl::Milliseconds(500);
constexpr absl::Duration kDamageCheckPause = absl::Milliseconds(50);
constexpr absl::Duration kResolvePause = absl::Milliseconds(100);
constexpr absl::Duration kLostShardPause = absl::Seconds(5);
constexpr absl::Duration kReclaimPause = absl::Seconds(1);
constexpr absl::Duration kReclaimFailurePause = absl::Seconds(30);

}  // namespace

Maintenance::Maintenance(CacheBudget& cache, Hooks hooks)
    : cache_(cache), hooks_(std::move(hooks)) {
  for (const auto round : {&Maintenance::SyncJournal, &Maintenance::TrimJournals,
                           &Maintenance::WriteShards, &Maintenance::ReclaimSpace,
                           &Maintenance::RebuildWorkingCopies, &Maintenance::ResolveUpdates}) {
    threads_.emplace_back([this, round] {
      while (!stopping_.WaitForNotificationWithTimeout((this->*round)())) {
      }
    });
  }
}

Maintenance::~Maintenance() {
  stopping_.Notify();
  for (const auto& shard : hooks_.shards()) shard->StopReclaiming();
}

absl::Duration Maintenance::SyncJournal() {
  const absl::Time next = Now() + kSyncPause;
  hooks_.sync_journal();
  return next - Now();
}

absl::Duration Maintenance::TrimJournals() {
  hooks_.trim_journals();
  return kTrimPause;
}

absl::Duration Maintenance::WriteShards() {
  bool worked = cache_.WriteBackAhead();
  const bool disk_low = hooks_.disk_low();
  std::multimap<double, std::shared_ptr<Shard>, std::greater<>> due;
  for (const auto& shard : hooks_.shards()) {
    const double urgency = shard->SnapshotUrgency(disk_low);
    if (urgency >= 1) due.emplace(urgency, shard);
  }
  // One snapshot a round staggers them. A shard that fails does not stand in the others' way.

  const bool taken =
      std::ranges::any_of(due, [](const auto& item) { return item.second->Snapshot().ok(); });
  worked = worked || taken;
  if (worked) return absl::ZeroDuration();
  return due.empty() ? kIdlePause : kFailurePause;
}

absl::Duration Maintenance::RebuildWorkingCopies() {
  const absl::Status rebuilt = hooks_.rebuild_working_copies();
  if (std::exchange(rebuilding_failure_, rebuilt) != rebuilt && !rebuilt.ok())
    LogWarning(rebuilt.message());
  return rebuilt.ok()                ? kDamageCheckPause
         : absl::IsDataLoss(rebuilt) ? kLostShardPause
                                     : kFailurePause;
}

absl::Duration Maintenance::ResolveUpdates() {
  // A failure comes from a shard that is away or cannot write, which shows in the status.
  hooks_.resolve_updates().IgnoreError();
  return kResolvePause;
}

absl::Duration Maintenance::ReclaimSpace() {
  absl::Status reclaimed;
  for (const auto& shard : hooks_.shards()) {
    if (!stopping_.HasBeenNotified()) reclaimed.Update(shard->Reclaim());
  }
  return reclaimed.ok() ? kReclaimPause : kReclaimFailurePause;
}

}  // namespace embank
