#include "src/monitoring/disks.h"

#include <filesystem>

#include "src/monitoring/observed_server.h"
#include "src/store/store.h"

namespace embank {
namespace {

absl::StatusOr<Disk> Measure(const std::string& folder) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error) return absl::UnavailableError(error.message());
  return Disk{folder, space.capacity, space.available};
}

}  // namespace

std::vector<Disk> MeasureDisks(const ObservedServer& server) {
  const Store& store = *server.store;
  DriveSet& drives = store.storage().drives();
  std::vector<absl::StatusOr<Disk>> measured =
      drives.Gather<Disk>(server.deployment().OwnDrives(), DriveAccess::kRead,
                          [](Drive& drive, size_t) { return Measure(drive.Describe("")); });
  measured.insert(measured.begin(), Measure(store.options().work_folder));
  std::vector<Disk> disks;
  for (absl::StatusOr<Disk>& disk : measured) {
    if (disk.ok()) disks.push_back(*std::move(disk));
  }
  return disks;
}

}  // namespace embank
