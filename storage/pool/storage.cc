#include "storage/pool/storage.h"

#include <fstream>

#include "embank/stored/catalog.pb.h"
#include "storage/base/checksum.h"
#include "storage/pool/whole_files.h"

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
  // The drive that was alone has the first number.
  const bool has_whole_files = newest.has_whole_files();
  const std::optional<size_t> first = monitor->FindInUse(0);
  if (has_whole_files && !first) {
    return absl::FailedPreconditionError(
        absl::StrCat(newest.drive_paths(0),
                     " cannot be written, and only it has the store's files; see the log"));
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<DriveCatalog> catalog,
                   DriveCatalog::Open(*set, std::move(newest)));
  auto storage = std::make_unique<Storage>(std::move(set), std::move(monitor), catalog);
  storage->drive_catalog_ = catalog.get();
  if (has_whole_files) {
    RETURN_IF_ERROR(StripeWholeFiles(*drives[*first], storage->pieces()));
    RETURN_IF_ERROR(catalog->NoteFilesStriped());
  }
  return storage;
}

}  // namespace embank
