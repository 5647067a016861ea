#include "src/monitoring/overview.h"

#include <algorithm>

#include "src/monitoring/cluster_report.h"
#include "src/server/known_checkpoints.h"
#include "src/monitoring/resident_memory.h"
#include "src/server/server_state.h"
#include "src/monitoring/status_report.h"

namespace embank {
namespace {

// Does not ask for a shard that is known to have no owner, which would only wait and fail.
absl::StatusOr<std::vector<v1::TableInfo>> WholeTables(const Namespace& space,
                                                       const v1::GetStatusResponse& status) {
  const auto is_orphan = [&](const v1::GetStatusResponse::Shard& shard) {
    return shard.namespace_() == space.name() && shard.owner().empty();
  };
  if (status.has_cluster() && std::ranges::any_of(status.shards(), is_orphan))
    return absl::UnavailableError("a shard has no owner");
  return space.ListTables();
}

}  // namespace

Overview Overview::Of(const ServerState& state) {
  const absl::Time now = absl::Now();
  Overview overview{.time = now,
                    .uptime = now - state.started,
                    .resident_bytes = ResidentBytes(),
                    .ready = state.ready(),
                    .stopping = state.stopping};
  const Store* store = state.store;
  if (store == nullptr) return overview;
  Node* node = state.node;
  overview.status =
      node != nullptr ? ReportCluster(*node, state.started) : ReportStatus(*store, state.started);
  overview.writable = store->CheckSpace(0).ok();
  overview.disks = MeasureDisks(state);
  for (const auto& space : store->namespaces()) {
    absl::StatusOr<std::vector<v1::TableInfo>> tables = WholeTables(*space, *overview.status);
    if (!tables.ok()) {
      overview.tables_are_partial = true;
      tables = space->ListLocalTables();
    }
    overview.namespaces.push_back(
        {space->name(), *std::move(tables),
         KnownCheckpoints(*space, node).value_or(std::vector<v1::CheckpointInfo>())});
  }
  return overview;
}

}  // namespace embank
