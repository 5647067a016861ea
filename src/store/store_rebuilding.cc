// The part of Store that rebuilds damaged working copies while it runs.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/store.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// How long a healing waits for a cluster's shards to be opened again.
constexpr absl::Duration kLongestReopening = absl::Seconds(20);
constexpr absl::Duration kReopeningPoll = absl::Milliseconds(20);

}  // namespace

absl::Status Store::RebuildWorkingCopies() {
  const MutexLock lock(&rebuild_mu_);
  absl::Status outcome;
  for (const auto& space : namespaces()) {
    for (const uint32_t index : space->all_shards()) {
      const std::shared_ptr<Shard> shard = space->local().at(index);
      if (shard && shard->condition() == Shard::Condition::kDamaged)
        outcome.Update(Annotate(shard->Diagnose(), "cannot rebuild shard " + shard->name()));
      // A single server lacks a shard only if an earlier call could not open it.
      if (cluster_.assigns_shards() ||
          (shard && shard->condition() != Shard::Condition::kRebuildable))
        continue;
      // If the disk is full the shard could not be opened again, so it stays open and serves its
      // undamaged rows. A restore may hold the lock for long, so this does not wait for it.
      if ((shard && !CheckSpace(0).ok()) || !edit_mu_.TryLock()) continue;
      if (Loaded(space->name()) == space) outcome.Update(Reopen(*space, index));
      edit_mu_.Unlock();
    }
  }
  return outcome;
}

absl::Status Store::Reopen(Namespace& space, uint32_t index) {
  LocalShards& local = space.local();
  std::optional<Healer::UnlistedWrites> unlisted(std::in_place, *healer_);
  if (local.at(index)) {
    const absl::Status reason = BeingRebuilt(*local.at(index));
    local.Take(index, reason)->Close(reason);
  }
  // A reopened shard no longer keeps the snapshots of a checkpoint in progress. Writing the pin key
  // keeps that checkpoint from committing.
  const absl::StatusOr<std::shared_ptr<Shard>> shard =
      OpenShards(
          {{{&space, index, {.transaction = {.puts = {{layout::PinKey(space.uid()), ""}}}}}}})
          .front();
  if (!shard.ok()) {
    const absl::Status reason = absl::IsDataLoss(shard.status())
                                    ? shard.status()
                                    : absl::UnavailableError(shard.status().message());
    local.Take(index, reason);
    return shard.status();
  }
  local.Put(index, *shard);
  unlisted.reset();
  LogInfo(absl::StrFormat("rebuilt the working copy of shard %s", (*shard)->name()));
  // The shard may have missed edits while it was closed. If these calls fail, unused files stay
  // until the next collection.
  space.ForgetDroppedTables();
  space.PinCheckpoints().IgnoreError();
  (*shard)->RemoveObsoleteFiles().IgnoreError();
  healer_->NoteArrival();
  return absl::OkStatus();
}

void Store::FinishRebuilding() {
  std::vector<std::pair<std::shared_ptr<Namespace>, uint32_t>> damaged;
  for (const auto& space : namespaces()) {
    for (const uint32_t index : space->all_shards()) {
      const std::shared_ptr<Shard> shard = space->local().at(index);
      if (shard && shard->condition() != Shard::Condition::kSound)
        damaged.emplace_back(space, index);
    }
  }
  RebuildWorkingCopies().IgnoreError();  // Any damage that remains is reported in the status.
  const auto is_pending = [](const auto& item) {
    const LocalShards& local = item.first->local();
    const std::shared_ptr<Shard> shard = local.at(item.second);
    return shard ? shard->condition() == Shard::Condition::kRebuildable
                 : absl::IsUnavailable(local.absence(item.second));
  };
  for (const absl::Time deadline = Now() + kLongestReopening;
       cluster_.assigns_shards() && std::ranges::any_of(damaged, is_pending) && Now() < deadline;) {
    Sleep(kReopeningPoll);
  }
}

}  // namespace embank
