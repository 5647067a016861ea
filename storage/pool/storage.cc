#include "storage/pool/storage.h"

#include <fstream>

#include "embank/stored/catalog.pb.h"
#include "storage/base/checksum.h"
#include "storage/catalog/drive_catalog.h"

namespace embank {

absl::StatusOr<uint32_t> ThisBoot() {
  constexpr char kPath[] = "/proc/sys/kernel/random/boot_id";
  std::string id;
  if (std::ifstream(kPath) >> id) return Crc32c(id);
  return absl::FailedPreconditionError(absl::StrCat("cannot read ", kPath, "; mount /proc"));
}

absl::StatusOr<std::unique_ptr<Storage>> Storage::Open(
    const std::vector<std::shared_ptr<Drive>>& drives, const StorageOptions& options) {
  auto set = std::make_shared<DriveSet>(drives, options.drive_timeout, options.boot);
  stored::CatalogImage newest;
  ASSIGN_OR_RETURN(auto monitor, LocalDriveMonitor::Open(*set, options.assembly, newest));
  ASSIGN_OR_RETURN(auto catalog, OpenDriveCatalog(*set, std::move(newest)));
  return std::make_unique<Storage>(std::move(set), std::move(monitor), std::move(catalog));
}

}  // namespace embank
