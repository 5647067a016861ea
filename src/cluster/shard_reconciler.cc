#include "src/cluster/shard_reconciler.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/store/layout.h"
#include "src/cluster/placement.h"
#include "src/cluster/rediscovery.h"
#include "storage/drive/local_file.h"
#include "storage/base/log.h"

namespace embank {
namespace {

using stored::LiveRecord;

constexpr absl::Duration kLookInterval = absl::Milliseconds(200);
constexpr absl::Duration kRetryPause = absl::Milliseconds(300);
constexpr absl::Duration kLossPause = absl::Seconds(5);
constexpr absl::Duration kFetchPoll = absl::Milliseconds(5);
// A handover waits until the journal is this short, or until so many snapshots have not made it so.
constexpr uint64_t kShortJournalBytes = 2 * kMiB;
constexpr int kMostSnapshots = 4;
constexpr int kMovesAtOnce = 2;

absl::Status Moving() {
  return absl::UnavailableError("it is moving to another server; try again");
}

bool IsAble(const ClusterView& view, const std::string& name) {
  const ClusterView::Server* server = view.Named(name);
  return server != nullptr &&
         (server->is_in(LiveRecord::UP) || server->is_in(LiveRecord::STOPPING));
}

// False while the first probes of a server that has just joined are on their way.
bool HasReachedAll(const ClusterView& view, const DriveSet& drives) {
  return std::ssize(drives.InUse()) >= std::ranges::count_if(view.servers, [](const auto& item) {
           return item.second.live && !item.second.member.draining();
         });
}

}  // namespace

Keeper::Keeper(Store& store, const Session& session, const NodeOptions& options, ViewSource view)
    : store_(store),
      session_(session),
      options_(options),
      view_(std::move(view)),
      planner_(&Keeper::Run, this),
      tidier_(&Keeper::Tidy, this) {}

Keeper::~Keeper() {
  const auto idle = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return running_ == 0; };
  const absl::MutexLock lock(&mu_);
  stopping_ = woken_ = true;
  mu_.Await(absl::Condition(&idle));
}

void Keeper::Wake() {
  const absl::MutexLock lock(&mu_);
  woken_ = true;
}

void Keeper::Abandon() {
  const absl::MutexLock lock(&mu_);
  for (const auto& space : store_.namespaces()) {
    for (const uint32_t index : space->local().indexes()) {
      slots_[layout::ShardKey(space->record(), index)].abandoned = space->local().Take(index);
    }
  }
  woken_ = true;
}

void Keeper::Run() {
  const absl::MutexLock lock(&mu_);
  while (!stopping_) {
    woken_ = false;
    const std::shared_ptr<const ClusterView> view = view_();
    std::set<std::string> generations;
    for (const auto& space : store_.namespaces()) {
      generations.insert(layout::GenerationKeys(space->record()));
      Review(view, space);
    }
    std::erase_if(slots_, [&](const auto& item) {
      return !item.second.busy && std::ranges::none_of(generations, [&](const std::string& keys) {
        return item.first.starts_with(keys);
      });
    });
    mu_.AwaitWithTimeout(absl::Condition(&woken_), kLookInterval);
  }
}

void Keeper::Review(const std::shared_ptr<const ClusterView>& view,
                    const std::shared_ptr<Namespace>& space) {
  // The store follows a view before it is published.
  if (view->image->At(layout::NamespaceKey(space->name())).revision != space->revision()) return;
  std::vector<ClusterView::ShardEntry> entries;
  std::vector<std::string> owners;
  for (const uint32_t index : space->all_shards()) {
    absl::StatusOr<ClusterView::ShardEntry> entry = view->ShardAt(space->record(), index);
    if (!entry.ok()) return;
    owners.push_back(entries.emplace_back(*std::move(entry)).record.owner());
  }
  std::vector<std::string> takers = view->Takers();
  // Where all disks are full, the shards still serve lookups.
  for (const auto& [name, server] : view->servers) {
    if (!view->AllowsMoves() && server.is_in(LiveRecord::FULL) && !server.member.draining())
      takers.push_back(name);
  }
  const std::vector<std::string> targets =
      PlaceShards(std::move(owners), std::move(takers), space->uid());
  for (const uint32_t index : space->all_shards()) {
    const ClusterView::Server* target = view->Named(targets[index]);
    Situation now{view,
                  space,
                  index,
                  entries[index],
                  {options_.name, session_.id()},
                  target != nullptr ? target->tenant() : Tenant()};
    Slot& slot = slots_[layout::ShardKey(space->record(), index)];
    slot.target = now.target.name;
    if (slot.busy) continue;
    if (const Task task = Choose(now, slot)) Start(task, std::move(now), slot);
  }
}

Keeper::Task Keeper::Choose(const Situation& now, Slot& slot) {
  const stored::ShardRecord& record = now.entry.record;
  LocalShards& local = now.space->local();
  std::shared_ptr<Shard> shard = local.at(now.index);
  if (shard && record.epoch() > shard->claim().epoch()) slot.abandoned = local.Take(now.index);
  if (slot.abandoned) return &Keeper::CloseAbandoned;
  if (!session_.IsValid() || absl::Now() < slot.retry_at) return nullptr;

  const bool wanted = now.target == now.self;
  const bool may_move = now.view->AllowsMoves() && now.target.session != 0;
  if (shard) {
    const ClusterView::Server* self = now.view->Named(options_.name);
    const bool urgent = self != nullptr && !self->is_in(LiveRecord::UP);
    return !wanted && may_move && (urgent || handovers_ < kMovesAtOnce) ? &Keeper::HandOver
                                                                        : nullptr;
  }
  // At a start of the whole cluster, the others are given a moment to come back for their shards.
  const bool early = absl::Now() < started_ + absl::Seconds(options_.lease_seconds);
  const bool assigned = now.entry.owner != nullptr && now.entry.owner->tenant() == now.self;
  if (assigned && !wanted && may_move) return &Keeper::PassOn;
  if (!assigned && !wanted) {
    local.Take(now.index);
    return slot.has_files && !early && now.entry.owner != nullptr ? &Keeper::RemoveWorkingCopy
                                                                  : nullptr;
  }
  if (assigned || now.entry.owner == nullptr) {
    if (!assigned && early && !record.owner().empty() && record.owner() != options_.name)
      return nullptr;
    if (!now.view->CheckCanOpen(record).ok() || !store_.storage().drives().CheckQuorum().ok())
      return nullptr;
    return record.rediscover() ? &Keeper::Rediscover : &Keeper::Open;
  }
  if (early && !HasReachedAll(*now.view, store_.storage().drives())) return nullptr;
  const Catalog::Entry fetched =
      now.view->image->At(layout::FetchKey(now.space->record(), now.index));
  const bool current =
      fetched.revision > now.entry.revision &&
      ParseEntry<stored::FetchRecord>(fetched).value_or(stored::FetchRecord()).session() ==
          now.self.session;
  return !current && may_move && !record.snapshot().empty() && IsAble(*now.view, record.owner()) &&
                 fetches_ < kMovesAtOnce
             ? &Keeper::Fetch
             : nullptr;
}

void Keeper::Start(Task task, Situation now, Slot& slot) {
  const int handover = task == &Keeper::HandOver ? 1 : 0;
  const int fetch = task == &Keeper::Fetch ? 1 : 0;
  slot.busy = true;
  slot.has_files = task != &Keeper::RemoveWorkingCopy;
  ++running_;
  handovers_ += handover;
  fetches_ += fetch;
  RunInBackground([this, task, handover, fetch, &slot,
                   situation = std::make_shared<Situation>(std::move(now))] {
    const absl::Status outcome = (this->*task)(*situation);
    // The store may be gone soon after the last task, and its namespaces must be gone before it.
    *situation = {};
    const absl::MutexLock lock(&mu_);
    // Aborted and Cancelled mean that the view was out of date. A new one is on its way.
    const bool failed = !outcome.ok() && !absl::IsAborted(outcome) && !absl::IsCancelled(outcome);
    if (failed && outcome.message() != slot.last_failure) LogWarning(outcome.message());
    slot.last_failure = std::string(outcome.message());
    slot.retry_at = absl::Now() + (absl::IsDataLoss(outcome) ? kLossPause
                                   : failed                  ? kRetryPause
                                                             : kFetchPoll);
    slot.busy = false;
    --running_;
    handovers_ -= handover;
    fetches_ -= fetch;
    woken_ = true;
  });
}

ShardAddress Keeper::AddressOf(const Situation& now) const {
  return layout::AddressOf(now.space->record(), now.index, store_.options().work_folder);
}

absl::Status Keeper::Open(const Situation& now) {
  const ShardAddress address = AddressOf(now);
  const std::string namespace_key = layout::NamespaceKey(now.space->name());
  const absl::Time start = absl::Now();
  const Healer::Unseen unseen(store_.healer());
  const absl::StatusOr<std::shared_ptr<Shard>> shard = now.space->OpenShard(
      now.index,
      {.owner = now.self,
       .transaction = {
           .expected_revisions = {{address.catalog_key, now.entry.revision},
                                  {namespace_key, now.view->image->At(namespace_key).revision}},
           .erased_keys = {layout::FetchKey(now.space->record(), now.index)},
           .puts = {{layout::TurnKey(now.space->uid()), ""}}}});
  if (absl::IsAborted(shard.status())) return shard.status();
  if (absl::IsDataLoss(shard.status())) {
    // A later owner, a restore or a drop may have removed the files.
    ASSIGN_OR_RETURN(const Catalog::Entry entry,
                     store_.storage().catalog().Get(address.catalog_key));
    ASSIGN_OR_RETURN(const auto present, ParseEntry<stored::ShardRecord>(entry));
    if (present.epoch() != now.entry.record.epoch() + 1) return absl::CancelledError("");
    now.space->local().Take(now.index, shard.status());
    return shard.status();
  }
  if (!shard.ok()) {
    now.space->local().Take(now.index, absl::UnavailableError(absl::StrCat(shard.status().message(),
                                                                           view_()->NameDown())));
    return absl::UnavailableError(shard.status().message());
  }
  store_.healer().NoteArrival();
  {
    const absl::MutexLock lock(&mu_);
    if (session_.id() != now.self.session || !now.space->local().Put(now.index, *shard)) {
      slots_[address.catalog_key].abandoned = *shard;
      return absl::OkStatus();
    }
  }
  // A healing that began in between has missed it.
  store_.healer().NoteArrival();
  ++arrivals_;
  LogInfo(absl::StrFormat("opened shard %s with epoch %d in %d ms", address.name,
                          (*shard)->claim().epoch(),
                          absl::ToInt64Milliseconds(absl::Now() - start)));
  (*shard)->Tidy().IgnoreError();  // A failure makes its next snapshot urgent.
  return absl::OkStatus();
}

absl::Status Keeper::Rediscover(const Situation& now) {
  const ShardAddress address = AddressOf(now);
  ASSIGN_OR_RETURN(const stored::ShardRecord record,
                   RediscoverShard(store_.storage(), address, now.entry.record));
  return store_.storage()
      .catalog()
      .Commit({.expected_revisions = {{address.catalog_key, now.entry.revision}},
               .puts = {{address.catalog_key, record.SerializeAsString()}}})
      .status();
}

absl::Status Keeper::Fetch(const Situation& now) {
  const ShardAddress address = AddressOf(now);
  const SnapshotFolder folder(store_.storage().files(), address.files_folder());
  const absl::StatusOr<stored::SnapshotManifest> manifest =
      folder.Read(now.entry.record.snapshot());
  const absl::Status fetched =
      manifest.ok() ? folder.CheckOut(*manifest, address.work_folder) : manifest.status();
  Catalog& catalog = store_.storage().catalog();
  if (!fetched.ok()) {
    // Its owner may have replaced the snapshot, and removed its files.
    ASSIGN_OR_RETURN(const Catalog::Entry present, catalog.Get(address.catalog_key));
    if (present.revision != now.entry.revision) return absl::CancelledError("");
    return absl::UnavailableError(
        absl::StrFormat("cannot fetch shard %s: %s", address.name, fetched.message()));
  }
  stored::FetchRecord record;
  record.set_session(now.self.session);
  record.set_epoch(now.entry.record.epoch());
  record.set_position(manifest->position());
  return catalog
      .Commit({.expected_revisions = {{address.catalog_key, now.entry.revision}},
               .puts = {{layout::FetchKey(now.space->record(), now.index),
                         record.SerializeAsString()}}})
      .status();
}

absl::Status Keeper::AwaitFetch(const Situation& now, uint64_t position) {
  const std::string key = layout::ShardKey(now.space->record(), now.index);
  for (;; absl::SleepFor(kFetchPoll)) {
    {
      const absl::MutexLock lock(&mu_);
      if (stopping_ || slots_[key].target != now.target.name || !now.space->local().at(now.index))
        return absl::CancelledError("");
    }
    const std::shared_ptr<const ClusterView> view = view_();
    const ClusterView::Server* target = view->Named(now.target.name);
    if (target == nullptr || target->tenant() != now.target || !view->AllowsMoves())
      return absl::CancelledError("");
    if (!IsAble(*view, options_.name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto fetched, ParseEntry<stored::FetchRecord>(view->image->At(
                                             layout::FetchKey(now.space->record(), now.index))));
    if (fetched.session() == now.target.session && fetched.position() >= position)
      return absl::OkStatus();
  }
}

absl::Status Keeper::HandOver(const Situation& now) {
  std::shared_ptr<Shard> shard = now.space->local().at(now.index);
  if (!shard) return absl::CancelledError("");
  // A shard that cannot write here is better off elsewhere at once.
  for (int round = 0;
       round < kMostSnapshots && IsAble(*view_(), options_.name) && shard->Snapshot().ok();
       ++round) {
    RETURN_IF_ERROR(AwaitFetch(now, shard->report().snapshot_position));
    if (shard->report().journal.bytes <= kShortJournalBytes) break;
  }
  shard = now.space->local().Take(now.index);
  if (!shard) return absl::CancelledError("");
  shard->Close(Moving());
  RETURN_IF_ERROR(shard->claim().HandTo(now.target));
  LogInfo(absl::StrFormat("handed shard %s to server %s", shard->name(), now.target.name));
  return absl::OkStatus();
}

absl::Status Keeper::PassOn(const Situation& now) {
  stored::ShardRecord record = now.entry.record;
  record.set_owner(now.target.name);
  record.set_session(now.target.session);
  const std::string key = layout::ShardKey(now.space->record(), now.index);
  return store_.storage()
      .catalog()
      .Commit({.expected_revisions = {{key, now.entry.revision}},
               .puts = {{key, record.SerializeAsString()}}})
      .status();
}

absl::Status Keeper::CloseAbandoned(const Situation& now) {
  std::shared_ptr<Shard> shard;
  {
    const absl::MutexLock lock(&mu_);
    shard.swap(slots_[layout::ShardKey(now.space->record(), now.index)].abandoned);
  }
  shard->Close(Moving());
  return absl::OkStatus();
}

absl::Status Keeper::RemoveWorkingCopy(const Situation& now) {
  return RemoveLocal(AddressOf(now).work_folder);
}

void Keeper::Tidy() {
  // The last edit and the last arrival that have been dealt with.
  std::pair<uint64_t, uint64_t> tidied;
  while (true) {
    {
      const absl::MutexLock lock(&mu_);
      if (mu_.AwaitWithTimeout(absl::Condition(&stopping_), kLookInterval)) return;
    }
    const std::pair<uint64_t, uint64_t> due(view_()->image->At(layout::kEditKey).revision,
                                            arrivals_);
    if (due == tidied || !session_.IsValid()) continue;
    absl::Status outcome;
    for (const auto& space : store_.namespaces()) {
      space->ForgetDroppedTables();
      outcome.Update(space->PinCheckpoints());
    }
    if (store_.TidyWorkingCopies() && outcome.ok()) tidied = due;
  }
}

}  // namespace embank
