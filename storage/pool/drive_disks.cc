#include "storage/pool/drive_disks.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "embank/stored/catalog.pb.h"
#include "storage/drive/filesystem.h"

namespace embank {
namespace {

constexpr char kDiskRemedy[] =
    "mount its disk, or start the server once with --allow-shared-disks to let it stay there";

}  // namespace

DriveDisks::DriveDisks(std::vector<Entry> drives, bool accept, stored::CatalogImage& catalog)
    : drives_(std::move(drives)), records_(drives_.size()) {
  const auto has_own_disk = [&](size_t index) {
    return NeighbourOf(index, *drives_[index].filesystem) == nullptr;
  };
  int present = 0;
  bool all_apart = true;
  for (size_t index = 0; index < drives_.size(); ++index) {
    const std::optional<Filesystem>& filesystem = drives_[index].filesystem;
    if (!filesystem) continue;
    ++present;
    all_apart = all_apart && has_own_disk(index) && filesystem->mount_point != "/";
  }
  const int count = catalog.drive_paths_size();
  const bool afresh = accept || catalog.drive_disks_size() != count;
  if (afresh) {
    // A drive that is away and has no record is taken to be like the others.
    catalog.clear_drive_disks();
    for (int number = 0; number < count; ++number)
      catalog.add_drive_disks()->set_shared(accept || !all_apart);
  }
  const auto saved_for = [&](size_t index) -> stored::DiskRecord& {
    return *catalog.mutable_drive_disks(static_cast<int>(drives_[index].number));
  };
  for (size_t index = 0; index < drives_.size(); ++index)
    records_[index] = {saved_for(index).mount_point(), !saved_for(index).shared()};
  for (size_t index = 0; index < drives_.size(); ++index) {
    const Entry& drive = drives_[index];
    stored::DiskRecord& saved = saved_for(index);
    if (!drive.filesystem || (!afresh && !DisplacementOf(index).empty())) continue;
    saved.set_mount_point(drive.filesystem->mount_point);
    // While some are away there is no telling whether they share its disk, so the record is kept.
    if (present == count || (afresh && present > 1)) saved.set_shared(!has_own_disk(index));
    records_[index] = {saved.mount_point(), !saved.shared()};
  }
}

const DriveDisks::Entry* DriveDisks::NeighbourOf(size_t index, const Filesystem& filesystem) const {
  const auto found = std::ranges::find_if(drives_, [&](const Entry& other) {
    return &other != &drives_[index] && other.filesystem && filesystem.device != 0 &&
           other.filesystem->device == filesystem.device;
  });
  return found == drives_.end() ? nullptr : &*found;
}

std::string DriveDisks::Describe(size_t index, const Filesystem& filesystem) const {
  const Record& record = records_[index];
  if (!record.had_own_disk) return "";
  std::string place;
  // A drive that is where it was is not displaced by one that may share a disk.
  const Entry* neighbour = NeighbourOf(index, filesystem);
  if (neighbour != nullptr && (filesystem.mount_point != record.mount_point ||
                               records_[neighbour - drives_.data()].had_own_disk)) {
    place = "the disk of " + neighbour->path;
  } else if (LooksUnmounted(record.mount_point, filesystem.mount_point)) {
    place = "the disk mounted at " + filesystem.mount_point;
  } else {
    return "";
  }
  return absl::StrFormat("%s had a disk of its own%s%s, and its folder is now on %s",
                         drives_[index].path, record.mount_point.empty() ? "" : " at ",
                         record.mount_point, place);
}

absl::Status DriveDisks::CheckNew(size_t index, const Filesystem& filesystem) const {
  const std::string displacement = Describe(index, filesystem);
  if (displacement.empty()) return absl::OkStatus();
  // No drive takes more than the others can hold.
  uint64_t largest = 0;
  for (const Entry& other : drives_) {
    if (other.filesystem) largest = std::max(largest, other.filesystem->size_bytes);
  }
  if (NeighbourOf(index, filesystem) == nullptr && filesystem.free_bytes / 2 >= largest)
    return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat("%s; %s", displacement, kDiskRemedy));
}

std::string DriveDisks::DisplacementOf(size_t index) const {
  const std::optional<Filesystem>& filesystem = drives_[index].filesystem;
  const std::string displacement = filesystem ? Describe(index, *filesystem) : "";
  return displacement.empty() ? "" : absl::StrFormat("drive %s; %s", displacement, kDiskRemedy);
}

}  // namespace embank
