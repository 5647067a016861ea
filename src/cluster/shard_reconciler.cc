#include "src/cluster/shard_reconciler.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "embank/stored/shard.pb.h"
#include "src/cluster/placement.h"
#include "src/store/layout.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/invariant.h"
#include "storage/base/log.h"

namespace embank {
namespace {

using stored::LiveRecord;

constexpr absl::Duration kReconcileInterval = absl::Milliseconds(200);
constexpr absl::Duration kRetryPause = absl::Milliseconds(300);
constexpr absl::Duration kLossPause = absl::Seconds(5);
// For a move that comes first and may be stuck.
constexpr absl::Duration kLongestWaitToFetch = absl::Seconds(15);
// For a shard that may not open or move at all. It is less than a purge waits for the standbys.
constexpr absl::Duration kLongestGivingWay = absl::Seconds(10);
// For the calls that have waited for a shard, once it is open.
constexpr absl::Duration kCatchingUp = absl::Milliseconds(500);
constexpr int kMovesAtOnce = 2;
// For a server that is stopping or cannot write. Each handover keeps one of the executor's threads
// while it waits, and the probes of drives need some of those too.
constexpr int kUrgentMovesAtOnce = kMostBackgroundTasks / 4;

// False while a server that has just joined is still waiting for its first probes of the drives.
bool HasReachedAll(const ClusterView& view, const DriveSet& drives) {
  return std::ssize(drives.InUse()) >= std::ranges::count_if(view.servers, [](const auto& item) {
           return item.second.live && !item.second.member.draining();
         });
}

// Whether its owner has opened it.
bool IsOpen(const ClusterView::ShardEntry& entry) {
  return entry.owner != nullptr && EpochOf(entry.record.snapshot()) == entry.record.epoch();
}

// False from a handover until the next owner has opened the shard.
bool TakesEntries(const stored::ShardRecord& record) {
  return !record.spans().empty() && !record.spans().rbegin()->has_last();
}

}  // namespace

bool ShardReconciler::ShardState::serves() const {
  return IsOpen(entry) && TakesEntries(entry.record) && !owner_seems_dead;
}

bool ShardReconciler::ShardState::is_misplaced() const {
  return entry.record.owner() != target.name;
}

ShardReconciler::ShardReconciler(Store& store, const Session& session, const NodeOptions& options,
                                 ViewSource view)
    : store_(store),
      session_(session),
      options_(options),
      view_(std::move(view)),
      planner_(&ShardReconciler::Run, this),
      collector_(&ShardReconciler::CollectGarbage, this) {}

ShardReconciler::~ShardReconciler() {
  const auto idle = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return running_ == 0; };
  const MutexLock lock(&mu_);
  stopping_ = woken_ = true;
  mu_.Await(absl::Condition(&idle));
}

void ShardReconciler::Wake() {
  const MutexLock lock(&mu_);
  woken_ = true;
}

void ShardReconciler::Abandon() {
  const MutexLock lock(&mu_);
  for (const auto& space : store_.namespaces()) {
    for (const uint32_t index : space->local().indexes()) {
      slots_[layout::ShardKey(space->record(), index)].abandoned = space->local().Take(index);
    }
  }
  woken_ = true;
}

void ShardReconciler::Run() {
  const MutexLock lock(&mu_);
  while (!stopping_) {
    woken_ = false;
    const absl::Time began = Now();
    const std::shared_ptr<const ClusterView> view = view_();
    std::set<std::string> generations;
    std::set<uint64_t> uids;
    for (const auto& space : store_.namespaces()) {
      uids.insert(space->uid());
      generations.insert(layout::GenerationKeys(space->record()));
      Reconcile(view, space);
    }
    Start(&ShardReconciler::Open, std::exchange(to_open_, {}));
    if (!is_replaying_) Start(&ShardReconciler::ReplayEarly, std::move(to_replay_));
    to_replay_.clear();
    const auto is_gone = [&](const auto& item) { return !uids.contains(item.first); };
    std::erase_if(standbys_, is_gone);
    std::erase_if(changing_hands_, is_gone);
    ForgetSlotsOutside(generations);
    absl::Duration wait = kReconcileInterval;
    oldest_upkeep_ = absl::InfiniteFuture();
    for (const auto& [key, slot] : slots_) {
      if (slot.retry_at > began) wait = std::min(wait, slot.retry_at - began);
      oldest_upkeep_ = std::min(oldest_upkeep_, slot.upkeep_due_since);
    }
    mu_.AwaitWithTimeout(absl::Condition(&woken_), wait);
  }
}

void ShardReconciler::ForgetSlotsOutside(const std::set<std::string>& generations) {
  for (auto next = slots_.begin(); next != slots_.end();) {
    const auto item = next++;
    Slot& slot = item->second;
    const auto has_shard = [&](const std::string& keys) { return item->first.starts_with(keys); };
    if (slot.busy || std::ranges::any_of(generations, has_shard)) continue;
    if (slot.abandoned) CloseInBackground(std::move(slot.abandoned));
    if (!slot.early.empty()) CloseInBackground(slot.early.Abandon());
    slots_.erase(item);
  }
}

void ShardReconciler::Reconcile(const std::shared_ptr<const ClusterView>& view,
                                const std::shared_ptr<Namespace>& space) {
  // The store applies a new view before Node publishes it, so the two can differ for a moment.
  if (view->image->At(layout::NamespaceKey(space->name())).revision != space->revision()) return;
  std::vector<ClusterView::ShardEntry> entries;
  std::vector<std::string> owners;
  for (const uint32_t index : space->all_shards()) {
    absl::StatusOr<ClusterView::ShardEntry> entry = view->ShardAt(space->record(), index);
    if (!entry.ok()) return;
    owners.push_back(entries.emplace_back(*std::move(entry)).record.owner());
  }
  std::vector<std::string> eligible = view->EligibleServers();
  // If too few servers have free space, the full ones are eligible too, so that the shards still
  // serve lookups.
  for (const auto& [name, server] : view->servers) {
    if (!view->AllowsMoves() && server.is_in(LiveRecord::FULL) && !server.member.draining())
      eligible.push_back(name);
  }
  const std::vector<std::string> targets = PlaceShards(std::move(owners), eligible, space->uid());
  Standbys& standbys = standbys_[space->uid()];
  if (standbys.owners != targets || standbys.servers != eligible)
    standbys = {targets, eligible, PlaceStandbys(targets, eligible, space->uid())};
  const bool may_stand_by = options_.keeps_standbys && store_.has_room_for_standbys();
  const std::vector<DriveReport> drives = store_.storage().drives().reports();
  std::vector<ShardState> states;
  for (const uint32_t index : space->all_shards()) {
    const ClusterView::Server* target = view->Named(targets[index]);
    states.push_back({view,
                      space,
                      index,
                      entries[index],
                      {options_.name, session_.id()},
                      target != nullptr ? target->owner_id() : OwnerId(),
                      OwnerSeemsDead(entries[index].record, *view, drives),
                      may_stand_by && standbys.names[index] == options_.name});
  }
  PauseForHandovers(states);
  const bool is_settled = std::ranges::all_of(
      states, [](const ShardState& now) { return now.serves() && !now.is_misplaced(); });
  std::set<std::string> receiving;
  for (ShardState& now : states) {
    Slot& slot = slots_[layout::ShardKey(space->record(), now.index)];
    if (std::exchange(slot.target, now.target.name) != now.target.name) slot.targeted_at = Now();
    slot.is_behind_other_move = receiving.contains(slot.target);
    if (now.is_misplaced() || !TakesEntries(now.entry.record)) receiving.insert(slot.target);
    if (slot.busy) continue;
    Task task = ChooseTask(now, slot);
    if (IsUpkeep(task) && !MayStartUpkeep(slot, is_settled)) continue;
    slot.upkeep_due_since = absl::InfiniteFuture();
    if (task == nullptr) continue;
    // The task may change the working copy, which has to be closed for that.
    if (!slot.early.empty() && !slot.abandoned) {
      slot.abandoned = slot.early.Abandon();
      task = &ShardReconciler::CloseAbandoned;
    }
    Start(task, std::move(now), slot);
  }
}

void ShardReconciler::PauseForHandovers(const std::vector<ShardState>& states) {
  const int64_t count = std::ranges::count_if(states, [](const ShardState& now) {
    return !now.serves() || (now.is_misplaced() && FetchOf(now));
  });
  ChangingHands& changing = changing_hands_[states.front().space->uid()];
  if (count != changing.count) changing = {count, Now()};
  // An opening syncs on the disks of several servers, and behind their compactions that takes long.
  if (Now() < changing.since + (count > 0 ? kLongestGivingWay : kCatchingUp))
    store_.shard_context().pause.Extend(Uptime());
}

bool ShardReconciler::MayStartUpkeep(Slot& slot, bool is_settled) {
  slot.upkeep_due_since = std::min(slot.upkeep_due_since, Now());
  // Even the removal of a large copy holds up the syncs of a disk that discards its blocks.
  const bool gives_way = store_.shard_context().pause.IsOn(Uptime()) ||
                         (!is_settled && Now() < slot.upkeep_due_since + kLongestGivingWay);
  return upkeeps_ == 0 && slot.upkeep_due_since <= oldest_upkeep_ &&
         !(gives_way && store_.has_room_for_standbys());
}

ShardReconciler::Task ShardReconciler::ChooseTask(const ShardState& now, Slot& slot) {
  const stored::ShardRecord& record = now.entry.record;
  LocalShards& local = now.space->local();
  std::shared_ptr<Shard> shard = local.at(now.index);
  if (shard && record.epoch() > shard->claim().epoch()) slot.abandoned = local.Take(now.index);
  if (slot.abandoned) return &ShardReconciler::CloseAbandoned;
  const bool wanted = now.target == now.self;
  if (!slot.early.empty()) {
    const bool may_fail_over = now.is_standby && now.owner_seems_dead;
    // Reconcile abandons the replay, as it does for any other task.
    if (!(wanted || may_fail_over) || !slot.early.Fits(record.snapshot(), SpansOf(record)))
      return &ShardReconciler::CloseAbandoned;
  }
  // Once it is closed, it is opened like any other shard that is assigned to this server.
  if (shard && shard->condition() == Shard::Condition::kRebuildable && session_.IsValid() &&
      store_.storage().drives().CheckQuorum().ok()) {
    slot.abandoned = local.Take(now.index, BeingRebuilt(*shard));
    return &ShardReconciler::CloseAbandoned;
  }
  if (!session_.IsValid() || Now() < slot.retry_at) return nullptr;

  const bool may_move = now.view->AllowsMoves() && now.target.session != 0;
  if (shard) {
    const ClusterView::Server* self = now.view->Named(options_.name);
    const bool urgent = self != nullptr && !self->is_in(LiveRecord::UP);
    slot.last_epoch = shard->claim().epoch();
    // A shard with lost files stays here, because no other server could fetch those files.
    if (!urgent && shard->condition() == Shard::Condition::kLost) return nullptr;
    return !wanted && may_move && handovers_ < (urgent ? kUrgentMovesAtOnce : kMovesAtOnce)
               ? &ShardReconciler::HandOver
               : nullptr;
  }
  // When the whole cluster starts, the other servers get one lease period to come back for their
  // own shards.
  const bool is_starting = Now() < started_ + absl::Seconds(options_.lease_seconds);
  const bool assigned = now.entry.owner != nullptr && now.entry.owner->owner_id() == now.self;
  if (assigned && !wanted && may_move) return &ShardReconciler::Reassign;
  if (!assigned && !wanted) return ChooseForOthersShard(now, slot, is_starting);
  if (assigned || now.entry.owner == nullptr) {
    if (!assigned && is_starting && !record.owner().empty() && record.owner() != options_.name)
      return nullptr;
    if (!now.view->CheckCanOpen(record).ok() || !store_.storage().drives().CheckQuorum().ok())
      return nullptr;
    if (record.rediscover()) return &ShardReconciler::Rediscover;
    to_open_.push_back(now);
    return nullptr;
  }
  if (is_starting && !HasReachedAll(*now.view, store_.storage().drives())) return nullptr;
  return may_move ? ChooseForComingShard(now, slot) : nullptr;
}

ShardReconciler::Task ShardReconciler::ChooseForComingShard(const ShardState& now,
                                                            const Slot& slot) {
  const stored::ShardRecord& record = now.entry.record;
  // A fetch would take the disk from the shard that comes first, while that one is closed.
  const ClusterView::Server* owner = now.view->Named(record.owner());
  const bool waits = slot.is_behind_other_move && owner != nullptr &&
                     owner->is_in(LiveRecord::UP) &&
                     Now() < std::max(slot.targeted_at, last_turn_) + kLongestWaitToFetch;
  if (waits || record.snapshot().empty() || !now.view->IsAble(record.owner())) return nullptr;
  const std::optional<stored::FetchRecord> fetched = FetchOf(now);
  if (!fetched) return fetches_ < kMovesAtOnce ? &ShardReconciler::Fetch : nullptr;
  if (!fetched->has_replayed() && slot.early.empty()) to_replay_.push_back(now);
  return nullptr;
}

ShardReconciler::Task ShardReconciler::ChooseForOthersShard(const ShardState& now, Slot& slot,
                                                            bool is_starting) {
  const stored::ShardRecord& record = now.entry.record;
  now.space->local().Take(now.index);
  // Until the new owner has opened the shard, the files here may be the only sound ones.
  if (!IsOpen(now.entry) || record.epoch() <= slot.last_epoch) return nullptr;
  if (!now.is_standby)
    return slot.has_files && !is_starting ? &ShardReconciler::RemoveWorkingCopy : nullptr;
  const DriveSet& drives = store_.storage().drives();
  if (is_starting || !now.owner_seems_dead) {
    slot.has_replayed = false;
  } else if (!slot.has_replayed && slot.early.empty()) {
    to_replay_.push_back(now);
    return nullptr;
  }
  if (!slot.early.empty()) return nullptr;
  return slot.fetched_snapshot != record.snapshot() && HasReachedAll(*now.view, drives)
             ? &ShardReconciler::StandBy
             : nullptr;
}

void ShardReconciler::Start(Task task, ShardState now, Slot& slot) {
  const int handover = task == &ShardReconciler::HandOver ? 1 : 0;
  const int fetch = task == &ShardReconciler::Fetch ? 1 : 0;
  const int upkeep = IsUpkeep(task) ? 1 : 0;
  EMBANK_INVARIANT(!slot.busy, "shard ", AddressOf(now).name, " has two tasks at once");
  slot.busy = true;
  slot.has_files = task != &ShardReconciler::RemoveWorkingCopy;
  slot.fetched_snapshot.clear();
  if (upkeep == 0) slot.has_replayed = false;
  ++running_;
  upkeeps_ += upkeep;
  handovers_ += handover;
  fetches_ += fetch;
  RunInBackground([this, task, handover, fetch, upkeep, &slot,
                   situation = std::make_shared<ShardState>(std::move(now))] {
    const absl::Status outcome = (this->*task)(*situation);
    // This releases the namespace before the task counts as done, because the store may be
    // destroyed right after the last task, and its namespaces must not outlive it.
    *situation = {};
    const MutexLock lock(&mu_);
    NoteEnd(slot, outcome);
    --running_;
    handovers_ -= handover;
    fetches_ -= fetch;
    upkeeps_ -= upkeep;
  });
}

void ShardReconciler::Start(JointTask task, std::vector<ShardState> states) {
  if (states.empty()) return;
  const bool replays = task == &ShardReconciler::ReplayEarly;
  std::vector<Slot*> slots;
  for (const ShardState& now : states) {
    Slot& slot = *slots.emplace_back(&slots_[layout::ShardKey(now.space->record(), now.index)]);
    slot.busy = slot.has_files = true;
    slot.has_replayed = replays;
    slot.fetched_snapshot.clear();
  }
  ++running_;
  is_replaying_ |= replays;
  RunInBackground([this, task, replays, slots,
                   situations = std::make_shared<std::vector<ShardState>>(std::move(states))] {
    const std::vector<absl::Status> outcomes = (this->*task)(*situations);
    situations->clear();  // As for a single task.
    const MutexLock lock(&mu_);
    for (size_t i = 0; i < slots.size(); ++i) NoteEnd(*slots[i], outcomes[i]);
    --running_;
    if (replays) is_replaying_ = false;
  });
}

EarlyReplay& ShardReconciler::EarlyReplayOf(const ShardState& now) {
  const MutexLock lock(&mu_);
  return slots_[layout::ShardKey(now.space->record(), now.index)].early;
}

void ShardReconciler::NoteEnd(Slot& slot, const absl::Status& outcome) {
  // Aborted and Cancelled mean that the view was out of date. A new one is on its way.
  const bool failed = !outcome.ok() && !absl::IsAborted(outcome) && !absl::IsCancelled(outcome);
  if (failed && outcome.message() != slot.last_failure) LogWarning(outcome.message());
  slot.last_failure = std::string(outcome.message());
  slot.retry_at = Now() + (absl::IsDataLoss(outcome) ? kLossPause
                           : failed                  ? kRetryPause
                                                     : kFetchPoll);
  slot.busy = false;
  woken_ = true;
}

void ShardReconciler::CloseInBackground(std::shared_ptr<Shard> shard) {
  ++running_;
  RunInBackground([this, shard = std::move(shard)]() mutable {
    std::exchange(shard, nullptr)->Close(Moving());
    const MutexLock lock(&mu_);
    --running_;
  });
}

bool ShardReconciler::OwnerSeemsDead(const stored::ShardRecord& record, const ClusterView& view,
                                     const std::vector<DriveReport>& drives) {
  const auto session = view.sessions.find(record.session());
  return session == view.sessions.end() || !session->second.live ||
         session->second.record.suspected ||
         std::ranges::any_of(drives, [&](const DriveReport& drive) {
           return drive.path == record.owner() && drive.is_away();
         });
}

std::optional<stored::FetchRecord> ShardReconciler::FetchOf(const ShardState& now) {
  const Catalog::Entry entry =
      now.view->image->At(layout::FetchKey(now.space->record(), now.index));
  auto fetched = ParseEntry<stored::FetchRecord>(entry).value_or(stored::FetchRecord());
  if (entry.revision <= now.entry.revision || fetched.session() != now.target.session)
    return std::nullopt;
  return fetched;
}

ShardAddress ShardReconciler::AddressOf(const ShardState& now) const {
  return layout::AddressOf(now.space->record(), now.index, store_.options().work_folder);
}

void ShardReconciler::CollectGarbage() {
  // The edit revision and the value of arrivals_ at the last complete collection.
  std::pair<uint64_t, uint64_t> collected;
  while (true) {
    {
      const MutexLock lock(&mu_);
      if (mu_.AwaitWithTimeout(absl::Condition(&stopping_), kReconcileInterval)) return;
    }
    const std::pair<uint64_t, uint64_t> due(view_()->image->At(layout::kEditKey).revision,
                                            arrivals_);
    if (due == collected || !session_.IsValid()) continue;
    absl::Status outcome;
    for (const auto& space : store_.namespaces()) {
      space->ForgetDroppedTables();
      outcome.Update(space->PinCheckpoints());
    }
    // Another server may have deleted the last checkpoint that needed a lost file.
    store_.healer().NoteRemoval();
    if (store_.RemoveObsoleteWorkingCopies() && outcome.ok()) collected = due;
  }
}

}  // namespace embank
