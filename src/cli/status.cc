// The verbs about a server's health: status and heal.

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "src/cli/commands.h"
#include "src/cli/connect.h"
#include "src/cli/terminal.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank::cli {
namespace {

using absl::StrCat;
using Rows = std::vector<std::vector<std::string>>;

constexpr absl::Duration kPollPause = absl::Milliseconds(100);

std::string Summary(const v1::Redundancy& redundancy) {
  return absl::StrFormat("%d+%d, survives the loss of %d more drive%s", redundancy.data_drives(),
                         redundancy.parity_drives(), redundancy.losses_survived(),
                         redundancy.losses_survived() == 1 ? "" : "s");
}

void PrintSummary(const Common& common, const v1::GetStatusResponse& status) {
  const v1::Redundancy& redundancy = status.redundancy();
  Rows rows = {
      {"server", StrCat(common.server, ", embank ", status.version(), ", up ",
                        absl::FormatDuration(absl::Seconds(status.uptime_seconds())))},
      {"memory", StrCat(HumanBytes(status.cache_bytes()), " of cached rows, within ",
                        HumanBytes(status.memory_budget_bytes()))},
      {"storage", StrCat(HumanBytes(status.drive_free_bytes()), " free, sync ", status.sync())},
      {"redundancy", Summary(redundancy)}};
  if (redundancy.healing()) {
    rows.push_back({"healing", StrCat(HumanBytes(redundancy.healing_done_bytes()), " of ",
                                      HumanBytes(redundancy.healing_total_bytes()))});
  }
  for (const std::string& problem : status.problems()) rows.push_back({"problem", problem});
  if (status.problems().empty()) rows.push_back({"health", "ok"});
  PrintColumns(rows);
}

void PrintDrives(const v1::Redundancy& redundancy) {
  Rows rows = {{}, {"DRIVE", "STATE", "FREE", "FAILURES"}};
  for (const auto& drive : redundancy.drives()) {
    rows.push_back(
        {drive.path(), drive.state(), HumanBytes(drive.free_bytes()), StrCat(drive.failures())});
    if (drive.state() == "healing") rows.back().push_back(drive.detail());
  }
  PrintColumns(rows);
}

void PrintShards(const v1::GetStatusResponse& status) {
  Rows rows = {{}, {"SHARD", "EPOCH", "ROWS", "POSITION", "UNSYNCED", "JOURNAL", "SNAPSHOT"}};
  for (const auto& shard : status.shards()) {
    rows.push_back({shard.name(), StrCat(shard.epoch()), StrCat(shard.rows()),
                    StrCat(shard.position()), StrCat(shard.position() - shard.synced_position()),
                    HumanBytes(shard.journal_bytes()),
                    StrCat(HumanBytes(shard.snapshot_bytes()), " at ", shard.snapshot_position())});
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
    PrintDrives(status.redundancy());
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
      absl::SleepFor(kPollPause);
      ASSIGN_OR_RETURN(healing, client.Heal(healing.ticket()));
    }
  }
  const v1::Redundancy& result = healing.redundancy();
  if (common.json) {
    RETURN_IF_ERROR(PrintJson(result));
  } else {
    std::cout << absl::StrFormat("%s; %d pieces rebuilt since the server started\n",
                                 Summary(result), result.rebuilt_pieces());
  }
  if (result.problems().empty()) return absl::OkStatus();
  return absl::UnavailableError(
      StrCat("the redundancy is not full:\n  ", absl::StrJoin(result.problems(), "\n  ")));
}

}  // namespace embank::cli
