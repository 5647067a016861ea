#include "src/server/status_report.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace embank {

v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started) {
  v1::GetStatusResponse status;
  status.set_version(EMBANK_VERSION);
  status.set_uptime_seconds(absl::ToInt64Seconds(absl::Now() - started));
  status.set_sync(store.options().sync == SyncMode::kAlways ? "always" : "interval");
  status.set_memory_budget_bytes(store.options().memory.total_bytes);
  status.set_cache_bytes(store.cache().used_bytes());
  status.set_drive_free_bytes(store.drive().FreeBytes().value_or(0));
  if (const absl::Status space = store.CheckSpace(0); !space.ok()) {
    status.add_problems(std::string(space.message()));
  }
  for (const auto& space : store.namespaces()) {
    for (const auto& shard : space->shards()) {
      const Shard::Report report = shard->report();
      v1::GetStatusResponse::Shard& row = *status.add_shards();
      row.set_name(shard->name());
      row.set_namespace_(space->name());
      row.set_epoch(report.epoch);
      row.set_rows(report.rows);
      row.set_position(report.journal.position);
      row.set_synced_position(report.journal.synced_position);
      row.set_snapshot_position(report.snapshot_position);
      row.set_journal_bytes(report.journal.bytes);
      row.set_snapshot_bytes(report.snapshot_bytes);
      row.set_problem(std::string(report.problem.message()));
      if (!report.problem.ok()) {
        status.add_problems(absl::StrCat("shard ", shard->name(), ": ", report.problem.message()));
      }
    }
  }
  return status;
}

v1::ListNamespacesResponse ReportNamespaces(const Store& store) {
  v1::ListNamespacesResponse response;
  for (const auto& space : store.namespaces()) {
    v1::ListNamespacesResponse::Namespace& row = *response.add_namespaces();
    row.set_name(space->name());
    row.set_uid(space->uid());
    row.set_shards(static_cast<int>(space->shards().size()));
    for (const v1::TableInfo& table : space->ListTables()) {
      row.set_tables(row.tables() + 1);
      row.set_rows(row.rows() + table.rows());
    }
  }
  return response;
}

}  // namespace embank
