#include "storage/journal/synced_position.h"

#include <algorithm>

#include "storage/base/bytes.h"
#include "storage/base/envelope.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::string_view kSyncedMagic = "EMBKSYNC";

std::string SyncedFileIn(const std::string& folder) { return folder + "/synced"; }

}  // namespace

absl::Status WriteSyncedPosition(DriveSet& drives, const DriveRefs& refs, const std::string& folder,
                                 uint64_t position) {
  std::string bytes;
  AppendNumber(bytes, position);
  return AllOf(drives.Run(
      refs, DriveAccess::kWrite,
      [path = SyncedFileIn(folder), sealed = Seal(kSyncedMagic, bytes)](Drive& drive, size_t) {
        ASSIGN_OR_RETURN(const auto file, drive.Create(path));
        return file->Append({{sealed}});
      }));
}

uint64_t ReadSyncedPosition(DriveSet& drives, const DriveRefs& refs, const std::string& folder) {
  const std::string path = SyncedFileIn(folder);
  uint64_t highest = 0;
  for (const absl::StatusOr<std::string>&sealed : drives.Gather<std::string>(
           refs, DriveAccess::kRead, [path](Drive& drive, size_t) { return drive.Get(path); })) {
    if (!sealed.ok()) continue;
    const absl::StatusOr<absl::string_view> bytes = Unseal(kSyncedMagic, *sealed, path);
    if (bytes.ok() && bytes->size() == sizeof(uint64_t))
      highest = std::max(highest, NumberAt<uint64_t>(*bytes, 0));
  }
  return highest;
}

}  // namespace embank
