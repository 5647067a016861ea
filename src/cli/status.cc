// The verbs about the health of servers: status, heal, drain and undrain.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cli/commands.h"
#include "src/cli/connect.h"
#include "src/cli/terminal.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

using absl::StrCat;
using Rows = std::vector<std::vector<std::string>>;

constexpr absl::Duration kPollPause = absl::Milliseconds(100);

std::string Summary(const v1::Redundancy& redundancy, const char* unit = "drive") {
  const int drives = redundancy.losses_survived();
  const int disks = redundancy.disk_losses_survived();
  std::string summary =
      absl::StrFormat("%d+%d, survives the loss of %d more %s%s", redundancy.data_drives(),
                      redundancy.parity_drives(), drives, unit, drives == 1 ? "" : "s");
  if (disks < drives)
    absl::StrAppendFormat(&summary, ", but of %d disk%s", disks, disks == 1 ? "" : "s");
  return summary;
}

std::string DiskOf(const v1::Redundancy::Drive& drive) {
  return drive.disk() == 0 ? "-" : StrCat(drive.disk());
}

void PrintSummary(const Common& common, const v1::GetStatusResponse& status) {
  const v1::Redundancy& redundancy = status.redundancy();
  Rows rows = {
      {"server",
       StrCat(status.has_cluster() ? status.cluster().answered_by() : common.server, ", embank ",
              status.version(), ", up ",
              absl::FormatDuration(absl::Seconds(std::max<int64_t>(status.uptime_seconds(), 1))))},
      {"memory", StrCat(HumanBytes(status.cache_bytes()), " of cached rows, within ",
                        HumanBytes(status.memory_budget_bytes()))},
      {"storage", StrCat(HumanBytes(status.drive_free_bytes()), " free, sync ", status.sync())},
      {"redundancy", Summary(redundancy, status.has_cluster() ? "server" : "drive")}};
  if (status.has_cluster()) {
    rows.insert(rows.begin(), {"cluster", status.cluster().name()});
  }
  if (redundancy.healing()) {
    rows.push_back({"healing", StrCat(HumanBytes(redundancy.healing_done_bytes()), " of ",
                                      HumanBytes(redundancy.healing_total_bytes()))});
  }
  if (redundancy.rebuilt_working_copies() > 0) {
    rows.push_back({"rebuilt", StrCat(redundancy.rebuilt_working_copies(),
                                      " damaged working copies since the start")});
  }
  for (const std::string& warning : redundancy.warnings()) rows.push_back({"warning", warning});
  for (const std::string& problem : status.problems()) rows.push_back({"problem", problem});
  if (status.problems().empty()) rows.push_back({"health", "ok"});
  PrintColumns(rows);
}

void PrintDrives(const v1::Redundancy& redundancy) {
  Rows rows = {{}, {"DRIVE", "STATE", "FREE", "FAILURES", "DISK"}};
  for (const auto& drive : redundancy.drives()) {
    rows.push_back({drive.path(), drive.state(), HumanBytes(drive.free_bytes()),
                    StrCat(drive.failures()), DiskOf(drive)});
    if (drive.state() == "healing") rows.back().push_back(drive.detail());
  }
  PrintColumns(rows);
}

void PrintServers(const v1::GetStatusResponse& status) {
  Rows rows = {{}, {"SERVER", "STATE", "ADDRESS", "ZONE", "SHARDS", "FREE", "DISK"}};
  for (const auto& server : status.cluster().servers()) {
    const auto& drives = status.redundancy().drives();
    const auto drive = std::ranges::find(drives, server.name(), &v1::Redundancy::Drive::path);
    const bool in_use = drive != drives.end() && drive->free_bytes() > 0;
    rows.push_back({server.name(), server.state(), server.address(),
                    server.zone().empty() ? "-" : server.zone(), StrCat(server.shards()),
                    in_use ? HumanBytes(drive->free_bytes()) : "-", in_use ? DiskOf(*drive) : "-"});
  }
  PrintColumns(rows);
}

void PrintShards(const v1::GetStatusResponse& status) {
  Rows rows = {{}, {"SHARD", "EPOCH", "ROWS", "POSITION", "UNSYNCED", "JOURNAL", "SNAPSHOT"}};
  if (status.has_cluster()) rows.back().insert(rows.back().begin() + 1, "OWNER");
  for (const auto& shard : status.shards()) {
    rows.push_back({shard.name(), StrCat(shard.epoch()), StrCat(shard.rows()),
                    StrCat(shard.position()), StrCat(shard.position() - shard.synced_position()),
                    HumanBytes(shard.journal_bytes()),
                    StrCat(HumanBytes(shard.snapshot_bytes()), " at ", shard.snapshot_position())});
    if (status.has_cluster())
      rows.back().insert(rows.back().begin() + 1, shard.owner().empty() ? "-" : shard.owner());
  }
  if (!status.shards().empty()) PrintColumns(rows);
}

}  // namespace

absl::Status ShowStatus(const Common& common, bool check) {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, Connect(common).GetStatus());
  if (common.json) {
    RETURN_IF_ERROR(PrintJson(status));
  } else {
    PrintSummary(common, status);
    if (status.has_cluster()) {
      PrintServers(status);
    } else {
      PrintDrives(status.redundancy());
    }
    PrintShards(status);
  }
  if (check && !status.problems().empty()) return absl::UnavailableError(status.problems(0));
  return absl::OkStatus();
}

absl::Status Heal(const Common& common, bool wait) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(v1::HealResponse healing, client.Heal());
  if (!wait)
    return ReportDone("healing has begun; `embank status` shows how far it is", common.json);
  {
    ProgressLine line;
    while (!healing.done()) {
      line.Bytes("healing")(healing.redundancy().healing_done_bytes(),
                            healing.redundancy().healing_total_bytes());
      Sleep(kPollPause);
      ASSIGN_OR_RETURN(healing, client.Heal(healing.ticket()));
    }
  }
  const v1::Redundancy& result = healing.redundancy();
  if (common.json) {
    RETURN_IF_ERROR(PrintJson(result));
  } else {
    std::cout << absl::StrFormat(
        "%s; %d pieces and %d working copies rebuilt since the server started\n", Summary(result),
        result.rebuilt_pieces(), result.rebuilt_working_copies());
  }
  if (result.problems().empty()) return absl::OkStatus();
  return absl::UnavailableError(
      StrCat("healing has left problems:\n  ", absl::StrJoin(result.problems(), "\n  ")));
}

absl::Status SetParity(const Common& common, int parity, bool wait) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(v1::SetParityResponse change, client.SetParity(parity));
  ProgressLine line;
  for (std::string said; wait && !change.done(); Sleep(kPollPause)) {
    const v1::Redundancy& now = change.redundancy();
    line.Bytes("coding anew")(now.healing_done_bytes(), now.healing_total_bytes());
    if (now.lost_files() > 0) return absl::DataLossError(absl::StrJoin(now.problems(), "\n  "));
    const std::string waiting = now.healing() ? "" : absl::StrJoin(now.problems(), "; ");
    if (waiting != std::exchange(said, waiting) && !waiting.empty())
      std::cerr << "waiting: " << waiting << '\n';
    ASSIGN_OR_RETURN(change, client.SetParity(parity));
  }
  if (common.json) return PrintJson(change);
  return ReportDone(change.done() ? Summary(change.redundancy())
                                  : StrCat("the change to parity ", parity,
                                           " has begun; `embank status` shows how far it is"),
                    /*json=*/false);
}

absl::Status Drain(const Common& common, const std::string& name, bool forget) {
  const Client client = Connect(common);
  v1::DrainRequest request;
  request.set_name(name);
  request.set_action(forget ? v1::DrainRequest::FORGET : v1::DrainRequest::DRAIN);
  for (std::string said;; Sleep(kPollPause)) {
    ASSIGN_OR_RETURN(const v1::DrainResponse progress, client.Drain(request));
    if (progress.done()) break;
    const std::string waiting = absl::StrJoin(progress.waiting_for(), "; ");
    if (waiting != std::exchange(said, waiting)) std::cerr << "waiting: " << waiting << '\n';
  }
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
  for (const std::string& problem : status.problems()) std::cerr << "warning: " << problem << '\n';
  return ReportDone(
      StrCat("server ", name, forget ? " is forgotten" : " is drained, and can be switched off"),
      common.json);
}

absl::Status Undrain(const Common& common, const std::string& name) {
  v1::DrainRequest request;
  request.set_name(name);
  request.set_action(v1::DrainRequest::UNDRAIN);
  RETURN_IF_ERROR(Connect(common).Drain(request).status());
  return ReportDone(StrCat("server ", name, " takes its share again"), common.json);
}

}  // namespace embank::cli
