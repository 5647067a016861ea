#include "src/monitoring/overview.h"

#include <algorithm>

#include "src/monitoring/observed_server.h"
#include "src/monitoring/resident_memory.h"
#include "src/store/store.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

// Does not ask for a shard that is known to have no owner, which would only wait and fail.
absl::StatusOr<std::vector<v1::TableInfo>> WholeTables(const Namespace& space,
                                                       const v1::GetStatusResponse& status) {
  const auto has_no_owner = [&](const v1::GetStatusResponse::Shard& shard) {
    return shard.namespace_() == space.name() && shard.owner().empty();
  };
  if (status.has_cluster() && std::ranges::any_of(status.shards(), has_no_owner))
    return absl::UnavailableError("a shard has no owner");
  return space.ListTables();
}

}  // namespace

Overview Overview::Of(const ObservedServer& server) {
  const absl::Time now = Now();
  Overview overview{.time = now,
                    .uptime = now - server.started,
                    .resident_bytes = ResidentBytes(),
                    .ready = server.ready(),
                    .stopping = server.stopping};
  const Store* store = server.store;
  if (store == nullptr) return overview;
  const Deployment& deployment = server.deployment();
  overview.status = deployment.GetStatus();
  overview.writable = store->CheckTakesWrites().ok();
  overview.disks = MeasureDisks(server);
  for (const auto& space : store->namespaces()) {
    absl::StatusOr<std::vector<v1::TableInfo>> tables = WholeTables(*space, *overview.status);
    if (!tables.ok()) {
      overview.tables_are_partial = true;
      tables = space->ListLocalTables();
    }
    overview.namespaces.push_back(
        {space->name(), *std::move(tables),
         deployment.KnownCheckpoints(*space).value_or(std::vector<v1::CheckpointInfo>())});
  }
  return overview;
}

}  // namespace embank
