#include "src/store/failure_domains.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace embank {

int DiskLossesSurvived(const std::vector<int>& disks, int drive_losses) {
  std::map<int, int> drives_by_disk;
  for (const int disk : disks) {
    if (disk != 0) ++drives_by_disk[disk];
  }
  std::vector<int> sizes;
  sizes.reserve(drives_by_disk.size());
  for (const auto& [disk, drives] : drives_by_disk) sizes.push_back(drives);
  std::ranges::sort(sizes, std::greater());
  int survived = 0;
  for (const int drives : sizes) {
    drive_losses -= drives;
    if (drive_losses >= 0) ++survived;
  }
  return survived;
}

std::vector<std::string> NameCrowdedDomains(const std::vector<DriveReport>& drives,
                                            const ErasureLayout& layout) {
  std::vector<std::string> warnings;
  if (layout.m == 0) return warnings;
  std::map<int, std::vector<std::string>> by_disk;
  std::map<std::string, std::vector<std::string>> by_zone;
  int zoneless = 0;
  for (const DriveReport& drive : drives) {
    if (!drive.in_use()) continue;
    by_disk[drive.disk].push_back(drive.path);
    if (drive.zone.empty()) {
      ++zoneless;
    } else {
      by_zone[drive.zone].push_back(drive.path);
    }
  }
  for (const auto& [disk, paths] : by_disk) {
    if (paths.size() < 2) continue;
    warnings.push_back(absl::StrFormat(
        "drives %s share one disk, so its loss counts as %d and the parity is %d; give each a disk "
        "of its own",
        absl::StrJoin(paths, ", "), paths.size(), layout.m));
  }
  // Placement goes in rounds, each of which gives every zone one piece. So the fullest zone has as
  // many pieces as there are rounds.
  const auto taken_in = [&](int rounds) {
    int pieces = zoneless;
    for (const auto& [zone, paths] : by_zone) pieces += std::min<int>(rounds, std::ssize(paths));
    return pieces;
  };
  int rounds = 1;
  while (rounds < layout.pieces() && taken_in(rounds) < layout.pieces()) ++rounds;
  for (const auto& [zone, paths] : by_zone) {
    if (const int pieces = std::min<int>(rounds, std::ssize(paths)); pieces > layout.m) {
      warnings.push_back(absl::StrFormat(
          "zone %s (%s) holds up to %d pieces of a stripe and the parity is %d, so the store would "
          "not survive its loss; add servers in other zones",
          zone, absl::StrJoin(paths, ", "), pieces, layout.m));
    }
  }
  return warnings;
}

}  // namespace embank
