#include "src/monitoring/status_map.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "src/monitoring/conditions.h"
#include "src/monitoring/overview.h"
#include "src/monitoring/status_widgets.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

using namespace widgets;
using Status = v1::GetStatusResponse;

absl::string_view ToneOf(DriveCondition condition) {
  using enum DriveCondition;
  if (condition == kOk) return kGood;
  return condition == kHealing || condition == kDraining ? kWarn : kBad;
}

absl::string_view ToneOf(ServerCondition condition) {
  using enum ServerCondition;
  if (condition == kUp) return kGood;
  if (condition == kDrained) return kIdle;
  return condition == kDraining || condition == kStopping ? kWarn : kBad;
}

// A name or a path, which wraps at its slashes.
Html Title(const std::string& name) {
  Html parts;
  for (bool first = true; const absl::string_view part : absl::StrSplit(name, '/'))
    parts += std::exchange(first, false) ? Html("$0", part) : Html("/<wbr>$0", part);
  return Html("<h3>$0</h3>", parts);
}

Html Card(const std::string& name, absl::string_view tone, const std::string& state,
          const Html& body) {
  return Html("<div class='card $0'><div class='head'>$1$2</div>$3</div>\n",
              tone == kGood ? kPlain : tone, Title(name), Badge(tone, state), body);
}

Html Usage(const Disk& disk) {
  const bool is_low = disk.free_bytes < disk.size_bytes / 10;
  return Html("$0<small>$1 free of $2</small>",
              Bar(is_low ? kBad : kIdle, disk.size_bytes - disk.free_bytes, disk.size_bytes),
              HumanBytes(disk.free_bytes), HumanBytes(disk.size_bytes));
}

Html Chip(const Status::Shard& shard, int index, bool with_rows) {
  const bool failing = !shard.problem().empty();
  const std::string detail = failing ? shard.problem()
                                     : absl::StrFormat("%s, epoch %d, journal %s, snapshot %s",
                                                       Counted(shard.rows(), "row"), shard.epoch(),
                                                       HumanBytes(shard.journal_bytes()),
                                                       HumanBytes(shard.snapshot_bytes()));
  return Html("<span class='shard $0' title='$1: $2'>$3$4</span>", failing ? kBad : kPlain,
              shard.name(), detail, index,
              with_rows ? Note(Rounded(static_cast<double>(shard.rows()))) : Html());
}

// For each owner, a line of chips for each namespace. A single server's shards name no owner.
std::map<std::string, Html> ShardsByOwner(const Status& status) {
  std::map<std::string, int> counts;
  std::map<std::pair<std::string, std::string>, Html> chips;
  for (const Status::Shard& shard : status.shards()) {
    chips[{shard.owner(), shard.namespace_()}] +=
        Chip(shard, counts[shard.namespace_()]++, /*with_rows=*/!status.has_cluster());
  }
  std::map<std::string, Html> lines;
  for (const auto& [place, line] : chips)
    lines[place.first] += Html("<div class='shards'>$0$1</div>", Note(place.second), line);
  return lines;
}

Html MapOfDrives(const Overview& overview) {
  const Status& status = *overview.status;
  const auto& drives = status.redundancy().drives();
  Html cards;
  for (const v1::Redundancy::Drive& drive : drives) {
    const auto disk = std::ranges::find(overview.disks, drive.path(), &Disk::folder);
    cards += Card(
        drive.path(), ToneOf(DriveConditionNamed(drive.state())), drive.state(),
        Html("$0$1", disk != overview.disks.end() ? Usage(*disk) : Html(), Note(drive.detail())));
  }
  for (const Disk& disk : overview.disks) {
    if (std::ranges::count(drives, disk.folder, &v1::Redundancy::Drive::path) > 0) continue;
    cards += Html("<div class='card'><div class='head'>$0$1</div>$2</div>\n", Title(disk.folder),
                  Badge(kIdle, "working copies"), Usage(disk));
  }
  Html map = Section("drives", "Drives",
                     drives.size() > 1 ? "each shard has pieces on all that are in use" : "",
                     Html("<div class='grid map'>$0</div>", cards));
  if (!status.shards().empty()) {
    map += Section("shards", "Shards", "by namespace, with their rows",
                   Html("<div class='card'>$0</div>", ShardsByOwner(status)[""]));
  }
  return map;
}

// Where a server is, and how its drive looks from the one that answers.
Html FactsOf(const v1::ClusterStatus::Server& server, const v1::Redundancy& redundancy) {
  std::string facts = server.address();
  if (!server.zone().empty()) absl::StrAppend(&facts, " · zone ", server.zone());
  const auto drive =
      std::ranges::find(redundancy.drives(), server.name(), &v1::Redundancy::Drive::path);
  if (drive != redundancy.drives().end()) {
    absl::StrAppend(&facts, " · ",
                    DriveConditionNamed(drive->state()) == DriveCondition::kOk
                        ? HumanBytes(drive->free_bytes()) + " free"
                        : "drive " + drive->state());
  }
  return Note(facts);
}

Html MapOfServers(const Status& status) {
  std::map<std::string, Html> shards = ShardsByOwner(status);
  Html cards;
  for (const v1::ClusterStatus::Server& server : status.cluster().servers()) {
    cards += Card(server.name(), ToneOf(ServerConditionNamed(server.state())), server.state(),
                  Html("$0$1", FactsOf(server, status.redundancy()), shards[server.name()]));
  }
  if (shards.contains("")) cards += Card("No owner", kBad, "unavailable", shards[""]);
  return Section("servers", "Servers and their shards",
                 "each server is also a drive for the others",
                 Html("<div class='grid map'>$0</div>", cards));
}

Html OwnDisks(const Overview& overview) {
  Html cards;
  for (const Disk& disk : overview.disks)
    cards += Html("<div class='card'>$0$1</div>\n", Title(disk.folder), Usage(disk));
  return Section("disks", "Disks", "of this server", Html("<div class='grid map'>$0</div>", cards));
}

}  // namespace

Html StatusMap(const Overview& overview) {
  if (!overview.status->has_cluster()) return MapOfDrives(overview);
  return Html("$0$1", MapOfServers(*overview.status), OwnDisks(overview));
}

}  // namespace embank
