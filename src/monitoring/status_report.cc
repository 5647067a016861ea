#include "src/monitoring/status_report.h"

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace embank {
namespace {

const char* StateOf(const absl::Status& problem) {
  switch (problem.code()) {
    case absl::StatusCode::kOk:
      return "ok";
    case absl::StatusCode::kNotFound:
      return "missing";
    case absl::StatusCode::kFailedPrecondition:
      return "foreign";
    case absl::StatusCode::kResourceExhausted:
      return "full";
    case absl::StatusCode::kDeadlineExceeded:
      return "hung";
    case absl::StatusCode::kOutOfRange:
      return "draining";
    default:
      return "failed";
  }
}

void AddDrives(Storage& storage, v1::Redundancy& redundancy) {
  std::vector<DriveSet::Report> reports = storage.drives().reports();
  if (Drive* lone = storage.drives().lone()) reports[0].free_bytes = lone->FreeBytes().value_or(0);
  for (const std::string& path : storage.roll().absentees()) {
    reports.push_back({path, absl::NotFoundError("no --drive was given for it")});
  }
  for (size_t index = 0; const DriveSet::Report& report : reports) {
    const size_t place = index++;
    if (report.retired) continue;
    v1::Redundancy::Drive& drive = *redundancy.add_drives();
    drive.set_path(report.path);
    drive.set_state(StateOf(report.problem));
    drive.set_detail(std::string(report.problem.message()));
    drive.set_free_bytes(report.free_bytes);
    drive.set_failures(report.departures);
    if (IsAway(report)) {
      redundancy.add_problems(
          absl::StrCat("drive ", drive.path(), " is left out: ", drive.detail()));
    } else if (const std::string arrival = storage.roll().ArrivalOf(place); !arrival.empty()) {
      drive.set_state("healing");
      drive.set_detail(arrival);
    }
  }
}

}  // namespace

v1::Redundancy ReportRedundancy(const Store& store) {
  const ErasureLayout& layout = store.storage().drives().layout();
  const Healer::Report report = store.healer().report();
  v1::Redundancy redundancy;
  redundancy.set_data_drives(layout.k);
  redundancy.set_parity_drives(layout.m);
  redundancy.set_losses_survived(report.losses_survived);
  // A cluster's margin is not known until a healing has looked at the shards that have come.
  const bool pending = store.cluster() != nullptr && report.due;
  redundancy.set_healing(report.healing || pending);
  redundancy.set_healing_done_bytes(report.done_bytes);
  redundancy.set_healing_total_bytes(report.total_bytes);
  redundancy.set_rebuilt_pieces(store.storage().pieces().rebuilt_pieces());
  redundancy.set_lost_files(report.lost_files);
  AddDrives(store.storage(), redundancy);
  if (!report.problem.ok()) redundancy.add_problems(std::string(report.problem.message()));
  if (report.losses_survived < layout.m) {
    redundancy.add_problems(
        absl::StrFormat("the number of drives that may be lost is %d, and should be %d; %s",
                        report.losses_survived, layout.m,
                        redundancy.problems().empty() ? "see `embank heal --wait`"
                                                      : "mend or replace those named"));
  }
  if (pending && redundancy.problems().empty())
    redundancy.add_problems(
        "the pieces of some shards are being checked; see `embank heal --wait`");
  return redundancy;
}

v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started) {
  v1::GetStatusResponse status;
  status.set_version(EMBANK_VERSION);
  status.set_uptime_seconds(absl::ToInt64Seconds(absl::Now() - started));
  status.set_sync(store.options().sync == SyncMode::kAlways ? "always" : "interval");
  status.set_memory_budget_bytes(store.options().memory.total_bytes);
  status.set_cache_bytes(store.cache().used_bytes());
  status.set_drive_free_bytes(store.storage().files().FreeBytes().value_or(0));
  *status.mutable_redundancy() = ReportRedundancy(store);
  *status.mutable_problems() = status.redundancy().problems();
  if (const absl::Status space = store.CheckSpace(0); !space.ok()) {
    status.add_problems(std::string(space.message()));
  }
  for (const auto& space : store.namespaces()) {
    for (const auto& shard : space->local().all()) {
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

absl::StatusOr<v1::ListNamespacesResponse> ReportNamespaces(const Store& store,
                                                            const Grant& grant) {
  if (store.cluster() != nullptr) RETURN_IF_ERROR(store.cluster()->CheckLease());
  v1::ListNamespacesResponse response;
  for (const auto& space : store.namespaces()) {
    if (!grant.Covers(space->name())) continue;
    v1::ListNamespacesResponse::Namespace& row = *response.add_namespaces();
    row.set_name(space->name());
    row.set_uid(space->uid());
    row.set_shards(static_cast<int>(space->shard_count()));
    // A namespace whose shards cannot all be opened is listed too, so that it can be dropped.
    for (const v1::TableInfo& table : space->ListTables().value_or(space->ListLocalTables())) {
      row.set_tables(row.tables() + 1);
      row.set_rows(row.rows() + table.rows());
    }
  }
  return response;
}

}  // namespace embank
