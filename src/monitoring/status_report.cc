#include "src/monitoring/status_report.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/store/failure_domains.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

void AddDrives(Storage& storage, v1::Redundancy& redundancy) {
  std::vector<DriveReport> reports = storage.drives().reports();
  // A drive that cannot be left out is never probed, so its report has no current free space.
  if (!storage.drives().policy().leaves_drives_out)
    reports[0].free_bytes = storage.files().FreeBytes().value_or(0);
  for (const std::string& path : storage.monitor().omitted_drives()) {
    reports.push_back(
        {path, DriveState::kMissing, absl::NotFoundError("no --drive was given for it")});
  }
  for (size_t index = 0; const DriveReport& report : reports) {
    const size_t place = index++;
    if (report.retired) continue;
    v1::Redundancy::Drive& drive = *redundancy.add_drives();
    drive.set_path(report.path);
    drive.set_state(std::string(ApiNameOf(DriveConditionOf(report.state))));
    drive.set_detail(std::string(report.problem.message()));
    drive.set_free_bytes(report.free_bytes);
    drive.set_failures(report.departures);
    drive.set_disk(report.disk);
    if (report.is_away()) {
      redundancy.add_problems(
          absl::StrCat("drive ", drive.path(), " is left out: ", drive.detail()));
    } else if (const std::string healing_reason = storage.monitor().HealingReasonOf(place);
               !healing_reason.empty()) {
      drive.set_state(std::string(ApiNameOf(DriveCondition::kHealing)));
      drive.set_detail(healing_reason);
    }
  }
  for (std::string& displacement : storage.monitor().displacements())
    redundancy.add_problems(std::move(displacement));
  for (std::string& warning : NameCrowdedDomains(reports, storage.drives().layout()))
    redundancy.add_warnings(std::move(warning));
}

// Such as "tables 'a', 'b'". A namespace may have a thousand.
std::string Listed(absl::string_view noun,
                   const google::protobuf::RepeatedPtrField<std::string>& names) {
  constexpr int kMostNames = 30;
  std::string list = absl::StrCat(noun, names.size() == 1 ? "" : "s");
  for (int i = 0; i < std::min(names.size(), kMostNames); ++i)
    absl::StrAppend(&list, i == 0 ? " '" : ", '", absl::Utf8SafeCEscape(names[i]), "'");
  if (names.size() > kMostNames)
    absl::StrAppend(&list, " and ", names.size() - kMostNames, " more, which --json lists");
  return list;
}

std::string ProblemOf(const v1::Redundancy::Damage& damage) {
  const std::string tables = Listed("table", damage.tables());
  if (damage.working_copy()) {
    return absl::StrFormat(
        "a working copy of %s in namespace '%s' is damaged (%s); the server is "
        "rebuilding it, which takes free space and a quorum of drives",
        tables, damage.namespace_(), damage.detail());
  }
  std::vector<std::string> users;
  std::vector<std::string> remedies;
  if (!damage.tables().empty()) {
    users.push_back(tables);
    remedies.emplace_back("restore a checkpoint that is not named, or a copy");
  }
  if (!damage.checkpoints().empty()) {
    users.push_back(Listed("checkpoint", damage.checkpoints()));
    remedies.emplace_back("delete the checkpoints that are named");
  }
  if (users.empty())
    return absl::StrFormat(
        "a file of namespace '%s' is lost (%s); if it has no table left, drop the namespace",
        damage.namespace_(), damage.detail());
  return absl::StrFormat(
      "damage affects %s in namespace '%s' (%s); unless a drive that has the "
      "file can be brought back, %s",
      absl::StrJoin(users, " and "), damage.namespace_(), damage.detail(),
      absl::StrJoin(remedies, ", and then "));
}

void AddDamagedWorkingCopies(const Namespace& space, v1::Redundancy& redundancy) {
  for (const auto& shard : space.local().all()) {
    // A lost shard is reported through the stored file that it cannot read.
    const Shard::Condition condition = shard->condition();
    if (condition == Shard::Condition::kSound || condition == Shard::Condition::kLost) continue;
    v1::Redundancy::Damage& damage = *redundancy.add_damage();
    damage.set_file(shard->name());
    damage.set_detail(std::string(shard->report().damage.message()));
    damage.set_namespace_(space.name());
    damage.set_working_copy(true);
    for (const auto& state : shard->tables().value_or(std::vector<RowStore::TableState>()))
      damage.add_tables(state.table->name());
    std::sort(damage.mutable_tables()->begin(), damage.mutable_tables()->end());
  }
}

void AddDamage(const Store& store, v1::Redundancy& redundancy) {
  // The metrics have to be served while etcd is down.
  const bool has_catalog = store.cluster().CheckLease().ok();
  for (const DamagedFile& file : store.healer().DamagedFiles(has_catalog)) {
    v1::Redundancy::Damage& damage = *redundancy.add_damage();
    damage.set_file(store.storage().files().Describe(file.path));
    damage.set_detail(file.detail);
    damage.set_namespace_(file.namespace_name);
    damage.mutable_tables()->Assign(file.tables.begin(), file.tables.end());
    damage.mutable_checkpoints()->Assign(file.checkpoints.begin(), file.checkpoints.end());
  }
  for (const auto& space : store.namespaces()) AddDamagedWorkingCopies(*space, redundancy);
  for (const v1::Redundancy::Damage& damage : redundancy.damage())
    redundancy.add_problems(ProblemOf(damage));
  for (const auto& space : store.namespaces()) {
    for (const uint32_t index : space->all_shards()) {
      if (const absl::Status absence = space->local().absence(index); !absence.ok())
        redundancy.add_problems(std::string(absence.message()));
    }
  }
  redundancy.set_rebuilt_working_copies(store.rebuilt_working_copies());
}

}  // namespace

void DeriveTotals(v1::Redundancy& redundancy) {
  redundancy.set_lost_files(
      std::ranges::count(redundancy.damage(), false, &v1::Redundancy::Damage::working_copy));
  if (redundancy.lost_files() > 0) redundancy.set_losses_survived(0);
  std::vector<int> disks;
  for (const v1::Redundancy::Drive& drive : redundancy.drives()) disks.push_back(drive.disk());
  redundancy.set_disk_losses_survived(DiskLossesSurvived(disks, redundancy.losses_survived()));
}

v1::Redundancy ReportRedundancy(const Store& store) {
  const ErasureLayout& layout = store.storage().drives().layout();
  const Healer::Report report = store.healer().report();
  v1::Redundancy redundancy;
  redundancy.set_data_drives(layout.k);
  redundancy.set_parity_drives(layout.m);
  redundancy.set_losses_survived(report.losses_survived);
  // A cluster's margin is not known until a healing has looked at the shards that have come.
  const bool pending = store.cluster().assigns_shards() && report.due;
  redundancy.set_healing(report.healing || pending);
  redundancy.set_healing_done_bytes(report.done_bytes);
  redundancy.set_healing_total_bytes(report.total_bytes);
  redundancy.set_rebuilt_pieces(store.storage().pieces().rebuilt_pieces());
  AddDamage(store, redundancy);
  AddDrives(store.storage(), redundancy);
  DeriveTotals(redundancy);
  if (!report.problem.ok()) redundancy.add_problems(std::string(report.problem.message()));
  if (redundancy.losses_survived() < layout.m && redundancy.lost_files() == 0) {
    redundancy.add_problems(
        absl::StrFormat("the number of drives that may be lost is %d, and should be %d; %s",
                        redundancy.losses_survived(), layout.m,
                        redundancy.problems().empty() ? "see `embank heal --wait`"
                                                      : "repair or replace those named"));
  }
  if (pending && redundancy.problems().empty())
    redundancy.add_problems(
        "the pieces of some shards are being checked; see `embank heal --wait`");
  return redundancy;
}

v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started) {
  v1::GetStatusResponse status;
  status.set_version(EMBANK_VERSION);
  status.set_store(store.id());
  status.set_uptime_seconds(absl::ToInt64Seconds(Now() - started));
  status.set_sync(store.options().sync == SyncMode::kAlways ? "always" : "interval");
  status.set_memory_budget_bytes(store.options().memory.total_bytes);
  status.set_cache_bytes(store.cache().used_bytes());
  status.set_drive_free_bytes(store.storage().files().FreeBytes().value_or(0));
  *status.mutable_redundancy() = ReportRedundancy(store);
  *status.mutable_problems() = status.redundancy().problems();
  if (const absl::Status space = store.CheckTakesWrites(); !space.ok()) {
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
      row.set_problem(std::string((report.damage.ok() ? report.problem : report.damage).message()));
      if (!report.problem.ok()) {
        status.add_problems(absl::StrCat("shard ", shard->name(), ": ", report.problem.message()));
      }
    }
  }
  return status;
}

absl::StatusOr<v1::ListNamespacesResponse> ReportNamespaces(const Store& store,
                                                            const Grant& grant) {
  RETURN_IF_ERROR(store.cluster().CheckLease());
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
