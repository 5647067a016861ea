#include "src/cluster/parity.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"

namespace embank {
namespace {

// Wider stripes save little space, and every record goes to more servers.
constexpr int kMostDataPieces = 4;
constexpr int kMostParityPieces = 8;

absl::Status SetPieces(stored::ClusterRecord& record, int servers, int parity) {
  if (parity < 0 || parity >= servers || parity > kMostParityPieces) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the parity is %d with %d servers; give more servers than parity, and a "
                        "parity of at most %d",
                        parity, servers, kMostParityPieces));
  }
  record.set_data_pieces(std::min(servers - parity, kMostDataPieces));
  record.set_parity_pieces(parity);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<stored::ShardRecord>> ShardsIn(const ClusterView& view) {
  ASSIGN_OR_RETURN(const auto spaces, ParseEntries<stored::NamespaceRecord>(
                                          view.image->Under(layout::kNamespaceKeys)));
  std::vector<stored::ShardRecord> shards;
  for (const stored::NamespaceRecord& space : spaces) {
    for (uint32_t index = 0; index < space.shards(); ++index) {
      ASSIGN_OR_RETURN(ClusterView::ShardEntry entry, view.ShardAt(space, index));
      shards.push_back(std::move(entry.record));
    }
  }
  return shards;
}

// Unavailable: the cluster was edited since the view.
absl::Status CommitRecord(Catalog& catalog, const ClusterView& view,
                          const stored::ClusterRecord& record) {
  const absl::Status committed =
      catalog
          .Commit(
              {.expected_revisions = {{layout::kEditKey,
                                       view.image->At(layout::kEditKey).revision}},
               .puts = {{layout::kClusterKey, record.SerializeAsString()}, {layout::kEditKey, ""}}})
          .status();
  return absl::IsAborted(committed) ? absl::UnavailableError(committed.message()) : committed;
}

}  // namespace

absl::StatusOr<stored::ClusterRecord> NewClusterRecord(const NodeOptions& options) {
  const int servers = options.servers.value_or(0);
  stored::ClusterRecord record;
  RETURN_IF_ERROR(
      SetPieces(record, servers, options.parity.value_or(ErasureLayout::DefaultParity(servers))));
  record.set_founders(servers);
  record.set_parity_was_given(options.parity.has_value());
  return record;
}

absl::Status CommitParity(Catalog& catalog, const ClusterView& view, int parity) {
  stored::ClusterRecord record = view.cluster;
  RETURN_IF_ERROR(SetPieces(record, view.ServersInUse(), parity));
  record.set_parity_was_set(true);
  if (record.SerializeAsString() == view.cluster.SerializeAsString()) return absl::OkStatus();
  if (std::ssize(view.EligibleServers()) < view.ServersInUse()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%d of the cluster's %d servers can take pieces, and a change of parity needs all%s; see "
        "`embank status`",
        view.EligibleServers().size(), view.ServersInUse(), view.NameDown()));
  }
  ASSIGN_OR_RETURN(const auto shards, ShardsIn(view));
  // The catalog does not say what parity the journals of these shards have.
  if (std::ranges::any_of(shards, [](const auto& shard) { return !shard.journal().empty(); }))
    return absl::UnavailableError("some shards are still being recovered; try again");
  record.clear_former_parity();
  if (view.LeastParity() < parity) record.set_former_parity(view.LeastParity());
  return CommitRecord(catalog, view, record);
}

absl::Status ForgetFormerParity(Catalog& catalog, const ClusterView& view) {
  if (!view.cluster.has_former_parity()) return absl::OkStatus();
  // A server that has not seen the change could still start a segment with the former parity.
  const uint64_t change = view.image->At(layout::kClusterKey).revision;
  for (const auto& [id, session] : view.sessions) {
    const ClusterView::Server* server = view.Named(session.record.server);
    if (!session.live || server->live.value_or(stored::LiveRecord()).seen_edit() < change)
      return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto shards, ShardsIn(view));
  for (const stored::ShardRecord& shard : shards) {
    ASSIGN_OR_RETURN(const std::vector<DriveGroup> groups, view.JournalDrivesOf(shard));
    for (const DriveGroup& group : groups) {
      if (group.parity < view.cluster.parity_pieces()) return absl::OkStatus();
    }
  }
  stored::ClusterRecord record = view.cluster;
  record.clear_former_parity();
  return CommitRecord(catalog, view, record);
}

std::optional<std::string> FindWeakness(const ClusterView& view) {
  const stored::ClusterRecord& cluster = view.cluster;
  const int servers = view.ServersInUse();
  const int parity = cluster.parity_pieces();
  // Several founders have parity unless they ask for none.
  const bool is_asked_for =
      cluster.parity_was_given() || cluster.parity_was_set() || cluster.founders() > 1;
  if (parity == 0 && servers > 1 && !is_asked_for) {
    return absl::StrFormat(
        "the cluster has %d servers and no parity, so one lost disk would lose its tables; run "
        "`embank parity %d`, or `embank parity 0` to accept that",
        servers, ErasureLayout::DefaultParity(servers));
  }
  if (parity == 0 || servers > parity + 1 || servers >= cluster.data_pieces() + parity)
    return std::nullopt;
  return absl::StrFormat(
      "the cluster is down to %d servers, and writing with parity %d needs them all, so stopping "
      "one "
      "would stop training; add a server, lower the parity, or run `embank parity %d` to accept "
      "that",
      servers, parity, parity);
}

}  // namespace embank
