#include "src/cluster/node.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/store/layout.h"
#include "src/cluster/peer/remote_owner.h"
#include "src/table/limits.h"
#include "storage/drive/fenced_drive.h"
#include "storage/base/log.h"

namespace embank {
namespace {

using stored::LiveRecord;

constexpr absl::Duration kStartPause = absl::Milliseconds(50);
constexpr absl::Duration kLockPause = absl::Milliseconds(20);
// The catalog is read this often even if no watch says so.
constexpr absl::Duration kRefreshInterval = absl::Milliseconds(500);
constexpr absl::Duration kWatchPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestAnnouncement = absl::Seconds(10);
// A server whose disk was full takes shards again with this much room to spare.
constexpr uint64_t kRoomToReturn = 32 * kMiB;
// A writer's number is the count of recoveries followed by this many bits of revision.
constexpr int kRevisionBits = 48;

}  // namespace

Node::Node(NodeOptions options, const std::shared_ptr<EtcdClient>& etcd)
    : options_(std::move(options)),
      catalog_(std::make_shared<EtcdCatalog>(etcd, options_.cluster)) {}

absl::StatusOr<std::unique_ptr<Node>> Node::Join(NodeOptions options, std::shared_ptr<Drive> drive,
                                                 StoreOptions store_options) {
  RETURN_IF_ERROR(CheckPathName("cluster", options.cluster, kMaxNamespaceNameBytes));
  RETURN_IF_ERROR(
      Annotate(CheckPathName("server", options.name, kMaxNamespaceNameBytes), "--name"));
  if (!options.zone.empty())
    RETURN_IF_ERROR(CheckPathName("zone", options.zone, kMaxNamespaceNameBytes));
  ASSIGN_OR_RETURN(const auto etcd, EtcdClient::Make(options.etcd));
  std::unique_ptr<Node> node(new Node(std::move(options), etcd));
  absl::Status started = node->Start(std::move(drive), std::move(store_options));
  if (started.ok()) return node;
  if (node->session_) node->session_->Leave();
  return started;
}

Node::~Node() {
  {
    const absl::MutexLock lock(&view_mu_);
    stopping_ = rung_ = true;
  }
  catalog_->client()->StopWatching();
  threads_.clear();
  links_->Follow({});
}

absl::Status Node::Start(std::shared_ptr<Drive> drive, StoreOptions store_options) {
  if (absl::Status locked = drive->Lock(/*create=*/true); !locked.ok())
    return absl::FailedPreconditionError(locked.message());
  drive_ = NewFencedDrive(std::move(drive));
  ASSIGN_OR_RETURN(Admission admission, Admission::Read(*drive_, *catalog_, options_));
  RETURN_IF_ERROR(Persist([&](const auto& view) { return admission.Approach(*view); }));
  ASSIGN_OR_RETURN(const uint32_t boot, ThisBoot());
  session_ = std::make_unique<Session>(*catalog_, options_, admission.drive_id(), boot, [this] {
    if (keeper_) keeper_->Abandon();
  });
  // A server of this name with another disk may be one that has died, and whose lease is running
  // out.
  const absl::Time deadline = absl::Now() + 3 * absl::Seconds(options_.lease_seconds);
  std::shared_ptr<const ClusterView> first;
  RETURN_IF_ERROR(Persist([&](const auto& view) {
    RETURN_IF_ERROR(admission.Trust(*view));
    // It takes no shard before it has a label, and has reached the others.
    const absl::Status tended = session_->Tend(*view, LiveRecord::ISOLATED);
    if (absl::IsAlreadyExists(tended)) {
      return absl::Now() < deadline
                 ? absl::UnavailableError("waiting for the lease of a server of this name to end")
                 : absl::FailedPreconditionError(tended.message());
    }
    RETURN_IF_ERROR(tended);
    RETURN_IF_ERROR(AwaitFounders(*view));
    first = view;
    return session_->IsValid() ? admission.Settle(*view) : absl::AbortedError("");
  }));

  id_ = first->cluster.id();
  drive_host_ = std::make_shared<DriveHost>(drive_, admission.drive_id());
  const auto drives = std::make_shared<DriveSet>(
      ErasureLayout{first->cluster.data_pieces(), first->cluster.parity_pieces()},
      options_.drive_timeout);
  roll_ = std::make_shared<ServerRoll>(drives, links_, options_.name, drive_, admission.drive_id());
  storage_ = std::make_unique<Storage>(drives, roll_, catalog_);
  {
    const absl::MutexLock lock(&view_mu_);
    view_ = first;
  }
  store_options.healer.rebuild_after = absl::Seconds(options_.rebuild_after_seconds);
  store_options.healer.rebuild_bytes_per_second = options_.rebuild_bytes_per_second;
  ASSIGN_OR_RETURN(store_, Store::Open(*storage_, std::move(store_options), this));
  keeper_ = std::make_unique<Keeper>(*store_, *session_, options_, [this] { return view(); });
  {
    const absl::MutexLock lock(&refresh_mu_);
    admission_ = std::move(admission);
    RETURN_IF_ERROR(Follow(first));
  }
  threads_.emplace_back(&Node::KeepFollowing, this);
  threads_.emplace_back([this] {
    for (bool stopping = false; !stopping;) {
      catalog_->Watch([this] { Ring(); });
      const absl::MutexLock lock(&view_mu_);
      stopping = view_mu_.AwaitWithTimeout(absl::Condition(&stopping_), kWatchPause);
    }
  });
  return absl::OkStatus();
}

absl::Status Node::Persist(
    absl::FunctionRef<absl::Status(const std::shared_ptr<const ClusterView>&)> step) {
  for (std::string said; !options_.interrupted(); absl::SleepFor(kStartPause)) {
    const auto attempt = [&] {
      ASSIGN_OR_RETURN(auto image, catalog_->Read());
      ASSIGN_OR_RETURN(const auto view, ClusterView::Of(std::move(image)));
      return step(view);
    };
    absl::Status outcome = attempt();
    if (absl::IsAborted(outcome)) continue;
    if (!absl::IsUnavailable(outcome)) return outcome;
    if (outcome.message() != std::exchange(said, std::string(outcome.message()))) LogInfo(said);
  }
  return absl::CancelledError("stopped before the server was ready");
}

absl::Status Node::AwaitFounders(const ClusterView& view) {
  if (view.cluster.formed()) return absl::OkStatus();
  const auto up = std::ranges::count_if(
      view.servers, [](const auto& item) { return item.second.live.has_value(); });
  if (up < view.cluster.founders()) {
    return absl::UnavailableError(
        absl::StrFormat("waiting for the %d servers of new cluster '%s', of which %d are up",
                        view.cluster.founders(), options_.cluster, up));
  }
  stored::ClusterRecord record = view.cluster;
  record.set_formed(true);
  RETURN_IF_ERROR(
      catalog_
          ->Commit(
              {.expected_revisions = {{layout::kClusterKey,
                                       view.image->At(layout::kClusterKey).revision}},
               .puts = {{layout::kClusterKey, record.SerializeAsString()}, {layout::kEditKey, ""}}})
          .status());
  return absl::AbortedError("");
}

std::shared_ptr<const ClusterView> Node::view() const {
  const absl::ReaderMutexLock lock(&view_mu_);
  return view_;
}

void Node::Ring() {
  const absl::MutexLock lock(&view_mu_);
  rung_ = true;
}

bool Node::AwaitView(absl::Time deadline, absl::FunctionRef<bool(const ClusterView&)> holds) const {
  const auto condition = [&]() ABSL_SHARED_LOCKS_REQUIRED(view_mu_) { return holds(*view_); };
  const absl::MutexLock lock(&view_mu_);
  return view_mu_.AwaitWithDeadline(absl::Condition(&condition), deadline);
}

absl::Status Node::Refresh() {
  const absl::MutexLock lock(&refresh_mu_);
  const auto refresh = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(refresh_mu_) {
    ASSIGN_OR_RETURN(auto image, catalog_->Read());
    ASSIGN_OR_RETURN(const auto fresh, ClusterView::Of(std::move(image)));
    const absl::Status trusted = admission_->Trust(*fresh);
    distrusted_ = !trusted.ok();
    // Callers may wait for the recovery.
    return trusted.ok() ? Follow(fresh) : absl::UnavailableError(trusted.message());
  };
  absl::Status outcome = refresh();
  const absl::MutexLock view_lock(&view_mu_);
  if (outcome.ok() != trouble_.ok() || (distrusted_ && outcome != trouble_))
    LogWarning(outcome.ok() ? "etcd answers again" : outcome.message());
  trouble_ = outcome;
  return outcome;
}

absl::Status Node::Follow(const std::shared_ptr<const ClusterView>& fresh) {
  const std::shared_ptr<const ClusterView> last = view();
  // Revisions from before a recovery say nothing about those after it.
  if (fresh->cluster.recoveries() != last->cluster.recoveries())
    RETURN_IF_ERROR(store_->Follow({}));
  std::map<std::string, PeerLinks::Target> targets;
  for (const auto& [name, server] : fresh->servers) {
    if (server.live && name != options_.name)
      targets[name] = {server.member.address(), server.live->session()};
  }
  links_->Follow(targets);
  roll_->Follow(*fresh);
  roll_->Probe(/*insist=*/false);
  for (const auto& [name, server] : last->servers) {
    if (server.live && name != options_.name && !targets.contains(name)) {
      RunInBackground([host = drive_host_, name = name] { host->Detach(name); });
    }
  }
  RETURN_IF_ERROR(store_->Follow(fresh->image->entries));
  {
    const absl::MutexLock lock(&view_mu_);
    view_ = fresh;
  }
  keeper_->Wake();
  return absl::OkStatus();
}

void Node::KeepFollowing() {
  for (bool stopping = false; !stopping;) {
    if (Refresh().ok()) {
      // What fails is tried again in a moment.
      Acknowledge().IgnoreError();
      ReleaseStaleLocks(*view());
    }
    const absl::MutexLock lock(&view_mu_);
    view_mu_.AwaitWithTimeout(absl::Condition(&rung_), kRefreshInterval);
    rung_ = false;
    stopping = stopping_;
  }
}

absl::Status Node::Acknowledge() {
  std::shared_ptr<const ClusterView> followed;
  {
    const absl::MutexLock lock(&refresh_mu_);
    followed = view();
    // A disk that fails must not hold up the cluster's edits. It counts among the m losses.
    admission_->KeepCopy(*followed, /*at_once=*/false).IgnoreError();
  }
  RETURN_IF_ERROR(session_->Tend(*followed, StateOf(*followed)));
  keeper_->Wake();
  return absl::OkStatus();
}

LiveRecord::State Node::StateOf(const ClusterView& view) const {
  if (leaving_) return LiveRecord::STOPPING;
  // Servers that have died would have lost their leases by now.
  if (roll_->Unreachable(absl::Seconds(options_.lease_seconds + 1)) > view.cluster.parity_pieces())
    return LiveRecord::ISOLATED;
  const ClusterView::Server* self = view.Named(options_.name);
  const bool was_full = self != nullptr && self->is_in(LiveRecord::FULL);
  return store_->CheckWorkSpace(was_full ? kRoomToReturn : 0).ok() ? LiveRecord::UP
                                                                   : LiveRecord::FULL;
}

absl::Status Node::CheckLease() const {
  if (session_->IsValid() && !distrusted_) return absl::OkStatus();
  const absl::ReaderMutexLock lock(&view_mu_);
  return absl::UnavailableError(absl::StrFormat("server %s has no lease just now%s%s",
                                                options_.name, trouble_.ok() ? "; try again" : ": ",
                                                trouble_.message()));
}

absl::Status Node::Announce() {
  RETURN_IF_ERROR(Refresh());
  const uint64_t edit = view()->image->At(layout::kEditKey).revision;
  const auto laggards = [&](const ClusterView& present) {
    std::vector<std::string> names;
    for (const auto& [name, server] : present.servers) {
      if (server.live && server.live->seen_edit() < edit) names.push_back(name);
    }
    return names;
  };
  if (AwaitView(absl::Now() + kLongestAnnouncement,
                [&](const ClusterView& present) { return laggards(present).empty(); }))
    return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("the change is made, but has not reached server %s yet; try again",
                      absl::StrJoin(laggards(*view()), ", ")));
}

absl::StatusOr<std::vector<Cluster::Share>> Node::Locate(const stored::NamespaceRecord& space,
                                                         Owner::Shards shards) {
  std::vector<Share> shares;
  if (shards.empty()) return shares;
  const std::shared_ptr<const ClusterView> present = view();
  std::map<std::string, size_t> places;
  for (const uint32_t index : shards) {
    ASSIGN_OR_RETURN(const ClusterView::ShardEntry entry, present->ShardAt(space, index));
    const std::string name = entry.owner != nullptr ? entry.owner->name : "";
    if (!places.contains(name)) {
      std::shared_ptr<PeerLink> link = links_->To(name);
      if (!link) {
        const absl::Status obstacle = present->CheckCanOpen(entry.record);
        return absl::UnavailableError(
            absl::StrCat("shard ", ShardedName(space.name(), index, space.shards()),
                         obstacle.ok() ? " is not open yet" + present->NameDown()
                                       : absl::StrCat(" cannot be opened: ", obstacle.message())));
      }
      places[name] = shares.size();
      shares.push_back({NewRemoteOwner(std::move(link), space)});
    }
    shares[places[name]].shards.push_back(index);
  }
  return shares;
}

v1::ShardMap Node::MapOf(const std::string& namespace_name) const {
  const std::shared_ptr<const ClusterView> present = view();
  v1::ShardMap map;
  std::map<const ClusterView::Server*, int> places = {{nullptr, -1}};
  for (const auto& [name, server] : present->servers) {
    if (!server.live) continue;
    places[&server] = map.servers_size();
    map.add_servers(server.member.address());
  }
  const auto space = ParseEntry<stored::NamespaceRecord>(
      present->image->At(layout::NamespaceKey(NamespaceOrDefault(namespace_name))));
  for (uint32_t index = 0; space.ok() && index < space->shards(); ++index) {
    map.add_owners(
        places[present->ShardAt(*space, index).value_or(ClusterView::ShardEntry()).owner]);
  }
  return map;
}

absl::Status Node::Reassign(const v1::DrainRequest& request) {
  RETURN_IF_ERROR(CheckPathName("server", request.name(), kMaxNamespaceNameBytes));
  RETURN_IF_ERROR(Refresh());
  const std::shared_ptr<const ClusterView> present = view();
  const ClusterView::Server* server = present->Named(request.name());
  if (server == nullptr) {
    return absl::NotFoundError(absl::StrFormat(
        "cluster '%s' has no server '%s'; see `embank status`", options_.cluster, request.name()));
  }
  // Two drains at once must not each count on the other's server.
  const std::string key = layout::kMemberKeys + request.name();
  Catalog::Transaction transaction{
      .expected_revisions = {{layout::kEditKey, present->image->At(layout::kEditKey).revision}},
      .puts = {{layout::kEditKey, ""}}};
  stored::MemberRecord member = server->member;
  member.set_draining(request.action() != v1::DrainRequest::UNDRAIN);
  if (request.action() == v1::DrainRequest::FORGET) {
    if (server->live || !server->member.draining()) {
      return absl::FailedPreconditionError(
          absl::StrFormat("server '%s' is still %s; drain it and switch it off first",
                          request.name(), server->live ? "up" : "in use"));
    }
    transaction.expected_revisions[layout::kLiveKeys + request.name()] = 0;
    transaction.erased_keys = {key};
  } else if (member.draining() == server->member.draining()) {
    return Announce();
  } else {
    transaction.puts[key] = member.SerializeAsString();
  }
  const auto others = std::ranges::count_if(present->servers, [&](const auto& item) {
    return &item.second != server && item.second.live && !item.second.member.draining();
  });
  if (request.action() == v1::DrainRequest::DRAIN && others <= present->cluster.parity_pieces()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "without server '%s', %d would be left, and parity %d needs %d; add a server first",
        request.name(), others, present->cluster.parity_pieces(),
        present->cluster.parity_pieces() + 1));
  }
  const absl::Status committed = catalog_->Commit(transaction).status();
  RETURN_IF_ERROR(absl::IsAborted(committed) ? absl::UnavailableError(committed.message())
                                             : committed);
  return Announce();
}

absl::StatusOr<Cluster::Lock> Node::LockNamespace(const std::string& name) {
  const std::string key = layout::kLockKeys + name;
  {
    const absl::MutexLock lock(&locks_mu_);
    locks_.insert(key);
  }
  // The key is erased by whoever follows the catalog next, which outlasts an outage of etcd.
  Lock held(this, [key](Node* node) {
    const absl::MutexLock lock(&node->locks_mu_);
    node->locks_.erase(key);
    node->Ring();
  });
  for (;; absl::SleepFor(kLockPause)) {
    RETURN_IF_ERROR(CheckLease());
    if (leaving_) return absl::UnavailableError("the server is stopping; try another");
    ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog_->Get(key));
    if (uint64_t holder = 0;
        absl::SimpleAtoi(entry.value, &holder) && holder != session() && IsLive(holder))
      continue;
    const absl::Status taken = catalog_
                                   ->Commit({.expected_revisions = {{key, entry.revision}},
                                             .puts = {{key, absl::StrCat(session())}}})
                                   .status();
    if (absl::IsAborted(taken)) continue;
    RETURN_IF_ERROR(taken);
    return held;
  }
}

void Node::ReleaseStaleLocks(const ClusterView& present) {
  for (const Catalog::Entry& entry : present.image->Under(layout::kLockKeys)) {
    {
      const absl::MutexLock lock(&locks_mu_);
      if (entry.value != absl::StrCat(session()) || locks_.contains(entry.key)) continue;
    }
    catalog_
        ->Commit({.expected_revisions = {{entry.key, entry.revision}}, .erased_keys = {entry.key}})
        .IgnoreError();
  }
}

bool Node::IsLive(uint64_t session) const {
  const std::shared_ptr<const ClusterView> present = view();
  return std::ranges::any_of(present->servers, [&](const auto& item) {
    return item.second.live && item.second.live->session() == session;
  });
}

absl::StatusOr<uint64_t> Node::NewWriterNumber() {
  RETURN_IF_ERROR(CheckLease());
  ASSIGN_OR_RETURN(const uint64_t revision, catalog_->Commit({}));
  return (view()->cluster.recoveries() << kRevisionBits) + revision;
}

bool Node::HasSuccessors() const {
  const std::shared_ptr<const ClusterView> present = view();
  std::vector<std::string> takers = present->Takers();
  std::erase(takers, options_.name);
  return std::ssize(takers) > present->cluster.parity_pieces();
}

void Node::HandOver(absl::Duration patience) {
  leaving_ = true;
  Ring();
  const auto has_shards = [&](const ClusterView& present) {
    for (const auto& space : store_->namespaces()) {
      for (const uint32_t index : space->all_shards()) {
        const auto entry = present.ShardAt(space->record(), index);
        if (entry.ok() && entry->owner != nullptr && entry->owner->name == options_.name)
          return true;
      }
    }
    return false;
  };
  for (const absl::Time deadline = absl::Now() + patience;
       absl::Now() < deadline && CheckLease().ok() && HasSuccessors() && has_shards(*view());) {
    absl::SleepFor(kLockPause);
  }
}

void Node::Leave() {
  // The journals have every change, so a shard that cannot be stored now only takes longer to open.
  if (absl::Status stored = store_->Shutdown(); !stored.ok()) LogWarning(stored.message());
  const std::shared_ptr<const ClusterView> last = view();
  const absl::MutexLock lock(&refresh_mu_);
  if (!distrusted_) admission_->KeepCopy(*last, /*at_once=*/true).IgnoreError();
  session_->Leave();
}

}  // namespace embank
