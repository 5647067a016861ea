#include "src/cluster/view.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "src/shard/journal_registration.h"
#include "src/store/layout.h"

namespace embank {

std::string layout::FetchKey(const stored::NamespaceRecord& space, uint32_t index) {
  return absl::StrFormat("%sfetched/%05d", GenerationKeys(space), index);
}

std::string layout::SessionKey(uint64_t session) { return absl::StrCat(kSessionKeys, session); }

absl::StatusOr<SessionRecord> SessionRecord::Parse(const Catalog::Entry& entry) {
  const std::vector<std::string> fields = absl::StrSplit(entry.value, ' ');
  SessionRecord record{.server = fields[0]};
  if (fields.size() >= 6 && absl::SimpleAtoi(fields[1], &record.drive) &&
      absl::SimpleAtoi(fields[2], &record.lease) &&
      absl::SimpleAtoi(fields[3], &record.lease_seconds) &&
      absl::SimpleAtoi(fields[4], &record.grace_ms) &&
      absl::SimpleAtob(fields[5], &record.suspected))
    return record;
  return absl::DataLossError(absl::StrFormat(
      "the catalog's entry %s does not parse; stop all servers, and delete it from etcd",
      entry.key));
}

std::string SessionRecord::Serialize() const {
  return absl::StrFormat("%s %d %d %d %d %d", server, drive, lease, lease_seconds, grace_ms,
                         suspected);
}

absl::StatusOr<std::shared_ptr<const ClusterView>> ClusterView::Of(
    std::shared_ptr<const EtcdCatalog::Image> image) {
  auto view = std::make_shared<ClusterView>();
  ASSIGN_OR_RETURN(view->cluster,
                   ParseEntry<stored::ClusterRecord>(image->At(layout::kClusterKey)));
  for (const Catalog::Entry& entry : image->Under(layout::kMemberKeys)) {
    const std::string name(absl::StripPrefix(entry.key, layout::kMemberKeys));
    Server& server = view->servers[name] = {name};
    ASSIGN_OR_RETURN(server.member, ParseEntry<stored::MemberRecord>(entry));
    if (const Catalog::Entry live = image->At(layout::kLiveKeys + name); live.revision != 0) {
      ASSIGN_OR_RETURN(server.live, ParseEntry<stored::LiveRecord>(live));
    }
  }
  for (const Catalog::Entry& entry : image->Under(layout::kSessionKeys)) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(entry.key, layout::kSessionKeys), &id)) continue;
    ASSIGN_OR_RETURN(const SessionRecord record, SessionRecord::Parse(entry));
    const Server* server = view->Named(record.server);
    view->sessions[id] = {record, entry.revision,
                          server != nullptr && server->owner_id().session == id};
  }
  view->image = std::move(image);
  return view;
}

const ClusterView::Server* ClusterView::Named(const std::string& name) const {
  const auto found = servers.find(name);
  return found == servers.end() ? nullptr : &found->second;
}

const ClusterView::Server* ClusterView::WithDrive(uint64_t drive) const {
  for (const auto& [name, server] : servers) {
    if (server.member.drive() == drive) return &server;
  }
  return nullptr;
}

absl::StatusOr<ClusterView::ShardEntry> ClusterView::ShardAt(const stored::NamespaceRecord& space,
                                                             uint32_t index) const {
  const Catalog::Entry entry = image->At(layout::ShardKey(space, index));
  ShardEntry shard{.revision = entry.revision};
  ASSIGN_OR_RETURN(shard.record, ParseEntry<stored::ShardRecord>(entry));
  const Server* owner = Named(shard.record.owner());
  if (owner != nullptr && owner->live && owner->live->session() == shard.record.session())
    shard.owner = owner;
  return shard;
}

bool ClusterView::IsAble(const std::string& name) const {
  const Server* server = Named(name);
  return server != nullptr &&
         (server->is_in(stored::LiveRecord::UP) || server->is_in(stored::LiveRecord::STOPPING));
}

std::vector<std::string> ClusterView::EligibleServers() const {
  std::vector<std::string> names;
  for (const auto& [name, server] : servers) {
    if (server.is_in(stored::LiveRecord::UP) && !server.member.draining()) names.push_back(name);
  }
  return names;
}

int ClusterView::ServersInUse() const {
  return static_cast<int>(std::ranges::count_if(
      servers, [](const auto& item) { return !item.second.member.draining(); }));
}

absl::StatusOr<std::vector<DriveGroup>> ClusterView::JournalDrivesOf(
    const stored::ShardRecord& shard) const {
  std::vector<DriveGroup> groups;
  for (const auto& group : shard.journal())
    groups.push_back({{group.ids().begin(), group.ids().end()}, LeastParity()});
  for (const JournalSpan& span : SpansOf(shard)) {
    ASSIGN_OR_RETURN(const auto record,
                     ParseEntry<stored::JournalRecord>(image->At(JournalPath(span.journal))));
    std::ranges::move(DrivesOf(record, span), std::back_inserter(groups));
  }
  return groups;
}

absl::Status ClusterView::CheckJournal(const stored::ShardRecord& shard) const {
  ASSIGN_OR_RETURN(const std::vector<DriveGroup> groups, JournalDrivesOf(shard));
  for (const auto& [group, parity] : groups) {
    int down = 0;
    int replaced = 0;
    for (const uint64_t drive : group) {
      const Server* server = WithDrive(drive);
      replaced += server == nullptr ? 1 : 0;
      down += server != nullptr && !server->live ? 1 : 0;
    }
    if (down + replaced <= parity) continue;
    return absl::UnavailableError(absl::StrFormat(
        "%d of the %d servers that have its journal are gone, %d of them with their disks, and %d "
        "may be%s; bring them back with their disks, or restore a checkpoint's copy",
        down + replaced, group.size(), replaced, parity, NameDown()));
  }
  return absl::OkStatus();
}

absl::Status ClusterView::CheckCanOpen(const stored::ShardRecord& shard) const {
  RETURN_IF_ERROR(CheckJournal(shard));
  const auto former = sessions.find(shard.session());
  if (former == sessions.end() || former->second.live) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "server %s has lost its lease, but may not know it yet; try again", shard.owner()));
}

std::string ClusterView::NameDown() const {
  std::vector<std::string> names;
  for (const auto& [name, server] : servers) {
    if (!server.live) names.push_back(name);
  }
  if (names.empty()) return "";
  return absl::StrCat(names.size() == 1 ? "; server " : "; servers ", absl::StrJoin(names, ", "),
                      names.size() == 1 ? " is down" : " are down");
}

}  // namespace embank
