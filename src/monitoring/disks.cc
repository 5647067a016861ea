#include "src/monitoring/disks.h"

#include <filesystem>

#include "src/cluster/node.h"
#include "src/server/server_state.h"

namespace embank {
namespace {

absl::StatusOr<Disk> Measure(const std::string& folder) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error) return absl::UnavailableError(error.message());
  return Disk{folder, space.capacity, space.available};
}

DriveSet::Holders OwnDrives(const DriveSet& drives, const Node* node) {
  DriveSet::Holders own = drives.All();
  if (node == nullptr) return own;
  const std::vector<DriveSet::Report> reports = drives.reports();
  std::erase_if(own, [&](const DriveSet::Holder& holder) {
    return reports[holder.index].retired || reports[holder.index].path != node->options().name;
  });
  return own;
}

}  // namespace

std::vector<Disk> MeasureDisks(const ServerState& state) {
  const Store& store = *state.store;
  DriveSet& drives = store.storage().drives();
  std::vector<absl::StatusOr<Disk>> measured =
      drives.Gather<Disk>(OwnDrives(drives, state.node), DriveSet::Access::kRead,
                          [](Drive& drive, size_t) { return Measure(drive.Describe("")); });
  measured.insert(measured.begin(), Measure(store.options().work_folder));
  std::vector<Disk> disks;
  for (absl::StatusOr<Disk>& disk : measured) {
    if (disk.ok()) disks.push_back(*std::move(disk));
  }
  return disks;
}

}  // namespace embank
