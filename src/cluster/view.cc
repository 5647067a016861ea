#include "src/cluster/view.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "src/store/layout.h"

namespace embank {

std::string layout::FetchKey(const stored::NamespaceRecord& space, uint32_t index) {
  return absl::StrFormat("%sfetched/%05d", GenerationKeys(space), index);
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

std::vector<std::string> ClusterView::Takers() const {
  std::vector<std::string> names;
  for (const auto& [name, server] : servers) {
    if (server.is_in(stored::LiveRecord::UP) && !server.member.draining()) names.push_back(name);
  }
  return names;
}

absl::Status ClusterView::CheckCanOpen(const stored::ShardRecord& shard) const {
  for (const auto& group : shard.journal()) {
    int down = 0;
    int replaced = 0;
    for (const uint64_t drive : group.ids()) {
      const Server* server = WithDrive(drive);
      replaced += server == nullptr ? 1 : 0;
      down += server != nullptr && !server->live ? 1 : 0;
    }
    if (down + replaced <= cluster.parity_pieces()) continue;
    return absl::UnavailableError(absl::StrFormat(
        "%d of the %d servers that have its journal are gone, %d of them with their disks, and %d "
        "may be%s; bring them back with their disks, or restore a checkpoint's copy",
        down + replaced, group.ids_size(), replaced, cluster.parity_pieces(), NameDown()));
  }
  return absl::OkStatus();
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
