#include "src/store/maintenance/maintenance.h"

#include <algorithm>
#include <functional>
#include <map>

#include "src/shard/pacer.h"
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
constexpr absl::Duration kReclaimFailurePause = absl::Seconds(10);
constexpr absl::Duration kDraftCheckPause = absl::Minutes(1);
constexpr absl::Duration kWarmingPause = absl::Milliseconds(200);

}  // namespace

Maintenance::Maintenance(CacheBudget& cache, Hooks hooks)
    : cache_(cache), hooks_(std::move(hooks)) {
  for (const auto round :
       {&Maintenance::SyncJournal, &Maintenance::TrimJournals, &Maintenance::WriteShards,
        &Maintenance::ReclaimSpace, &Maintenance::WarmCache, &Maintenance::RebuildWorkingCopies,
        &Maintenance::ResolveUpdates, &Maintenance::DropIdleDrafts}) {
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
  const std::vector<std::shared_ptr<Shard>> shards = hooks_.shards();
  // A recovery takes as long as its slowest shard, or as all take on the cores together.
  absl::Duration slowest = absl::Nanoseconds(1);
  absl::Duration total;
  for (const auto& shard : shards) {
    const absl::Duration work = shard->ReplayWork();
    slowest = std::max(slowest, work);
    total += work;
  }
  const double crowding = std::max(1.0, absl::FDivDuration(total / CoreCount(), slowest));
  for (const auto& shard : shards) {
    const double urgency = shard->SnapshotUrgency(disk_low, crowding);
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

absl::Duration Maintenance::DropIdleDrafts() {
  hooks_.drop_idle_drafts();
  return kDraftCheckPause;
}

absl::Duration Maintenance::WarmCache() {
  const std::vector<std::shared_ptr<Shard>> shards = hooks_.shards();
  const auto all_fit = [&] {
    uint64_t uncached = 0;
    for (const auto& shard : shards) uncached += shard->uncached_bytes();
    return uncached > 0 && uncached <= cache_.free_bytes() && !stopping_.HasBeenNotified();
  };
  // A failure is damage to the working copy, which shows in the status.
  for (const auto& shard : shards) {
    for (Pacer pacer; all_fit() && shard->Warm().value_or(false);) pacer.Step();
  }
  return kWarmingPause;
}

absl::Duration Maintenance::ReclaimSpace() {
  absl::Status reclaimed;
  for (const auto& shard : hooks_.shards()) {
    if (!stopping_.HasBeenNotified()) reclaimed.Update(shard->Reclaim(hooks_.disk_low()));
  }
  return reclaimed.ok() ? kReclaimPause : kReclaimFailurePause;
}

}  // namespace embank
