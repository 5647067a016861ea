#include "storage/erasure/drive_placement.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "storage/base/checksum.h"

namespace embank {

DriveRefs RankDrives(absl::string_view key, std::span<const PlacementCandidate> drives,
                     std::span<const DriveRef> taken) {
  const uint64_t seed = Crc32c(key);
  std::map<absl::string_view, int> pieces_by_zone;
  for (const DriveRef ref : taken) ++pieces_by_zone[drives[ref.index].zone];
  // For each drive: the pieces that its zone gets before it, its hash, and its index.
  std::vector<std::tuple<int, uint64_t, size_t>> order;
  order.reserve(drives.size());
  for (size_t index = 0; index < drives.size(); ++index) {
    if (drives[index].in_use && std::ranges::count(taken, index, &DriveRef::index) == 0)
      order.emplace_back(0, drives[index].id * (2 * seed + 1), index);
  }
  std::ranges::sort(order);
  for (auto& [earlier_in_zone, hash, index] : order) {
    if (!drives[index].zone.empty()) earlier_in_zone = pieces_by_zone[drives[index].zone]++;
  }
  std::ranges::sort(order);
  DriveRefs refs(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    refs[place] = drives[std::get<2>(order[place])].ref;
  return refs;
}

}  // namespace embank
