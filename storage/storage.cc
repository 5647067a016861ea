#include "storage/storage.h"

#include <fstream>

#include "embank/stored/catalog.pb.h"
#include "storage/checksum.h"
#include "storage/drive_catalog.h"

namespace embank {

absl::StatusOr<uint32_t> ThisBoot() {
  constexpr char kPath[] = "/proc/sys/kernel/random/boot_id";
  std::string id;
  if (std::ifstream(kPath) >> id) return Crc32c(id);
  return absl::FailedPreconditionError(absl::StrCat("cannot read ", kPath, "; mount /proc"));
}

absl::StatusOr<std::unique_ptr<Storage>> Storage::Open(std::vector<std::shared_ptr<Drive>> drives,
                                                       const StorageOptions& options) {
  std::unique_ptr<Storage> storage(new Storage(std::move(drives), options));
  stored::CatalogImage newest;
  ASSIGN_OR_RETURN(storage->roll_, DriveRoll::Open(storage->drives_, options.roll, newest));
  ASSIGN_OR_RETURN(storage->catalog_, OpenDriveCatalog(storage->drives_, std::move(newest)));
  return storage;
}

}  // namespace embank
