#include "src/cluster/node.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cluster/etcd/etcd_errors.h"
#include "src/cluster/parity.h"
#include "src/cluster/peer/remote_owner.h"
#include "src/store/layout.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/log.h"

namespace embank {
namespace {

using stored::LiveRecord;

constexpr absl::Duration kLockPause = absl::Milliseconds(20);
// The catalog is read at least this often, even if the watch reports no change.
constexpr absl::Duration kRefreshInterval = absl::Milliseconds(500);
// The interval while shards are being closed, because other servers wait to hear that this is done.
constexpr absl::Duration kClosingInterval = absl::Milliseconds(20);
constexpr absl::Duration kWriteProbeInterval = absl::Seconds(3);
constexpr absl::Duration kLongestAnnouncement = absl::Seconds(10);
// A server whose disk was full takes shards again with this much room to spare.
constexpr uint64_t kRoomToReturn = 32 * kMiB;
// A writer number has the count of recoveries in its high bits, and an etcd revision in this many
// low bits.
constexpr int kRevisionBits = 48;

}  // namespace

Node::Node(NodeOptions options, const NodeEnvironment& environment)
    : options_(std::move(options)),
      catalog_(std::make_shared<EtcdCatalog>(environment.etcd, options_.cluster)),
      links_(std::make_shared<PeerLinks>(environment.open_link)) {}

Node::~Node() {
  {
    const MutexLock lock(&view_mu_);
    stopping_ = changed_ = true;
  }
  catalog_->client()->StopWatching();
  threads_.clear();
  links_->Follow({});
}

std::shared_ptr<const ClusterView> Node::view() const {
  const ReaderMutexLock lock(&view_mu_);
  return view_;
}

void Node::NotifyChanged() {
  const MutexLock lock(&view_mu_);
  changed_ = true;
}

bool Node::AwaitView(absl::Time deadline, absl::FunctionRef<bool(const ClusterView&)> holds) const {
  const auto condition = [&]() ABSL_SHARED_LOCKS_REQUIRED(view_mu_) { return holds(*view_); };
  const MutexLock lock(&view_mu_);
  return view_mu_.AwaitWithDeadline(absl::Condition(&condition), deadline);
}

absl::Status Node::Refresh() {
  const MutexLock lock(&refresh_mu_);
  const auto refresh = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(refresh_mu_) {
    ASSIGN_OR_RETURN(auto image, catalog_->Read());
    ASSIGN_OR_RETURN(const auto fresh, ClusterView::Of(std::move(image)));
    const absl::Status trusted = admission_->Trust(*fresh);
    distrusted_ = !trusted.ok();
    // The error becomes Unavailable, so that clients keep retrying until the catalog is recovered.
    return trusted.ok() ? Follow(fresh) : absl::UnavailableError(trusted.message());
  };
  absl::Status outcome = refresh();
  const MutexLock view_lock(&view_mu_);
  if (outcome.ok() != refresh_error_.ok() ||
      IsEtcdRefusal(outcome) != IsEtcdRefusal(refresh_error_) ||
      (distrusted_ && outcome != refresh_error_))
    LogWarning(outcome.ok() ? "etcd answers again" : outcome.message());
  refresh_error_ = outcome;
  return outcome;
}

absl::Status Node::Follow(const std::shared_ptr<const ClusterView>& fresh) {
  const std::shared_ptr<const ClusterView> last = view();
  // Revisions from before a recovery cannot be compared with those after it, so all namespaces are
  // closed and loaded again.
  if (fresh->cluster.recoveries() != last->cluster.recoveries()) {
    RETURN_IF_ERROR(store_->Follow({}));
    store_->AwaitClosedShards();  // The same working copies are about to be opened again.
  }
  std::map<std::string, PeerLinks::Target> targets;
  for (const auto& [name, server] : fresh->servers) {
    if (server.live && name != options_.name)
      targets[name] = {server.member.address(), server.live->session(), server.live->boot()};
  }
  storage_->drives().Shape({fresh->cluster.data_pieces(), fresh->cluster.parity_pieces()});
  // In this order, a drive's new boot is known before any call reaches it.
  drive_monitor_->Follow(*fresh);
  links_->Follow(targets);
  drive_monitor_->Probe(/*force=*/false);
  for (const auto& [name, server] : last->servers) {
    if (server.live && name != options_.name && !targets.contains(name)) {
      RunInBackground([host = drive_host_, name = name] { host->Detach(name); });
    }
  }
  RETURN_IF_ERROR(store_->Follow(fresh->image->entries));
  {
    const MutexLock lock(&view_mu_);
    view_ = fresh;
  }
  reconciler_->Wake();
  monitor_->Wake();
  return absl::OkStatus();
}

void Node::KeepFollowing() {
  absl::Duration next_probe = Uptime();
  for (bool stopping = false; !stopping;) {
    bool closing = false;
    if (Refresh().ok()) {
      closing = store_->is_closing_shards();
      // If these fail, the next iteration tries again.
      Acknowledge().IgnoreError();
      ReleaseStaleLocks(*view());
      ForgetFormerParity(*catalog_, *view()).IgnoreError();
      if (Uptime() >= next_probe) {
        ProbeWrites();
        next_probe = Uptime() + kWriteProbeInterval;
      }
    }
    const MutexLock lock(&view_mu_);
    view_mu_.AwaitWithTimeout(absl::Condition(&changed_),
                              closing ? kClosingInterval : kRefreshInterval);
    changed_ = false;
    stopping = stopping_;
  }
}

void Node::ProbeWrites() {
  const absl::Status outcome = catalog_->CheckWritable();
  if (!outcome.ok() && !IsEtcdRefusal(outcome)) return;
  const MutexLock lock(&view_mu_);
  if (outcome.ok() != write_refusal_.ok())
    LogWarning(outcome.ok() ? "etcd takes writes again" : outcome.message());
  write_refusal_ = outcome;
}

absl::Status Node::CheckEtcdWritable() const {
  const ReaderMutexLock lock(&view_mu_);
  return write_refusal_;
}

absl::Status Node::Acknowledge() {
  std::shared_ptr<const ClusterView> followed;
  {
    const MutexLock lock(&refresh_mu_);
    followed = view();
    // A failure is ignored, because a failing disk must not hold up the cluster's edits. The disk
    // then counts as one of the m that may be lost.
    admission_->KeepCopy(*followed, /*at_once=*/false).IgnoreError();
    admission_->KeepLabel().IgnoreError();
  }
  RETURN_IF_ERROR(session_->Publish(*followed, StateOf(*followed), store_->is_closing_shards()));
  reconciler_->Wake();
  return absl::OkStatus();
}

LiveRecord::State Node::StateOf(const ClusterView& view) const {
  if (leaving_) return LiveRecord::STOPPING;
  // A dead server would have lost its lease within this time. So if more than m servers are up and
  // have been unreachable for that long, it is this server that is cut off.
  if (drive_monitor_->Unreachable(absl::Seconds(options_.lease_seconds + 1)) >
      view.cluster.parity_pieces())
    return LiveRecord::ISOLATED;
  const ClusterView::Server* self = view.Named(options_.name);
  const bool was_full = self != nullptr && self->is_in(LiveRecord::FULL);
  return store_->CheckWorkSpace(was_full ? kRoomToReturn : 0).ok() ? LiveRecord::UP
                                                                   : LiveRecord::FULL;
}

absl::Status Node::CheckLease() const {
  if (session_->IsValid() && !distrusted_) return absl::OkStatus();
  const ReaderMutexLock lock(&view_mu_);
  const absl::Status& cause = refresh_error_.ok() ? write_refusal_ : refresh_error_;
  return absl::UnavailableError(absl::StrFormat("server %s has no lease just now%s%s",
                                                options_.name, cause.ok() ? "; try again" : ": ",
                                                cause.message()));
}

absl::StatusOr<Cluster::CatalogListing> Node::ReadCatalog() {
  // The reading of the first new view may have begun before this call. The store's threads outlive
  // what a Refresh needs, so this leaves that to KeepFollowing.
  std::shared_ptr<const ClusterView> present = view();
  for (int views = 0; views < 2; ++views) {
    NotifyChanged();
    if (!AwaitView(Now() + kRefreshInterval,
                   [&](const ClusterView& next) { return &next != present.get(); }))
      return absl::UnavailableError("the catalog cannot be read just now; try again");
    present = view();
  }
  CatalogListing copy{present->image->Under("")};
  for (const auto& [id, session] : present->sessions) copy.sessions.insert(id);
  return copy;
}

absl::Status Node::Announce() {
  RETURN_IF_ERROR(Refresh());
  const uint64_t edit = view()->image->At(layout::kEditKey).revision;
  const auto lagging = [&](const ClusterView& present) {
    std::vector<std::string> names;
    for (const auto& [name, server] : present.servers) {
      if (server.live && server.live->seen_edit() < edit) names.push_back(name);
    }
    // A session whose lease has ended may still be serving from an old view, until its record is
    // erased.
    for (const auto& [id, session] : present.sessions) {
      if (!session.live) names.push_back(session.record.server);
    }
    return names;
  };
  if (AwaitView(Now() + kLongestAnnouncement,
                [&](const ClusterView& present) { return lagging(present).empty(); }))
    return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("the change is made, but has not reached server %s yet; try again",
                      absl::StrJoin(lagging(*view()), ", ")));
}

absl::Status Node::AwaitClosedShards(absl::Duration timeout) {
  const auto all_closed = [](const ClusterView& present) {
    return std::ranges::none_of(present.servers, [](const auto& item) {
      return item.second.live && item.second.live->closing_shards();
    });
  };
  if (AwaitView(Now() + timeout, all_closed)) return absl::OkStatus();
  return absl::UnavailableError(
      "a server is still closing the shards of a namespace that was dropped or restored");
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

absl::Status Node::RemoveOldCopiesElsewhere(const stored::NamespaceRecord& space,
                                            Owner::Shards shards) {
  std::vector<std::shared_ptr<PeerLink>> others;
  for (const auto present = view(); const auto& [name, server] : present->servers) {
    if (name == options_.name || !server.live) continue;
    if (!others.emplace_back(links_->To(name)))
      return absl::UnavailableError(absl::StrCat("server ", name, " has just gone; try again"));
  }
  return ParallelFor(others.size(),
                     [&](size_t i) { return RemoveOldCopiesAt(others[i], space, shards); });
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

absl::StatusOr<Cluster::Lock> Node::LockNamespace(const std::string& name) {
  const std::string key = layout::kLockKeys + name;
  {
    const MutexLock lock(&locks_mu_);
    locks_.insert(key);
  }
  // Releasing the lock does not write to etcd. ReleaseStaleLocks erases the key after the next
  // refresh, and so keeps trying through an outage of etcd.
  Lock held(this, [key](Node* node) {
    const MutexLock lock(&node->locks_mu_);
    node->locks_.erase(key);
    node->NotifyChanged();
  });
  for (;; Sleep(kLockPause)) {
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
      const MutexLock lock(&locks_mu_);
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
  std::vector<std::string> eligible = present->EligibleServers();
  std::erase(eligible, options_.name);
  return std::ssize(eligible) > present->cluster.parity_pieces();
}

void Node::HandOver(absl::Duration patience) {
  leaving_ = true;
  NotifyChanged();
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
  for (const absl::Time deadline = Now() + patience;
       Now() < deadline && CheckLease().ok() && HasSuccessors() && has_shards(*view());) {
    Sleep(kLockPause);
  }
}

void Node::Leave() {
  // The journals have every change, so a shard whose snapshot fails only takes longer to open.
  if (absl::Status stored = store_->Shutdown(); !stored.ok()) LogWarning(stored.message());
  const std::shared_ptr<const ClusterView> last = view();
  const MutexLock lock(&refresh_mu_);
  if (!distrusted_) admission_->KeepCopy(*last, /*at_once=*/true).IgnoreError();
  session_->Leave();
}

}  // namespace embank
