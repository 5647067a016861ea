#include "src/store/maintenance/file_checker.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "src/store/layout.h"
#include "src/store/maintenance/inventory.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {

namespace {

class StripedFileChecker final : public FileChecker {
 public:
  StripedFileChecker(Storage& storage, std::string scratch_folder)
      : FileChecker(storage, std::move(scratch_folder)) {}

  absl::StatusOr<int> SparePieces(const std::string& path) const override {
    return storage().pieces().SparePieces(path);
  }

  absl::Status Scrub(const std::string& path, const SnapshotFile& /*entry*/,
                     Pace pace) const override {
    return storage().pieces().Scrub(path, pace);
  }

 private:
  absl::StatusOr<int> RepairStored(const std::string& path, const SnapshotFile& /*entry*/,
                                   bool read_all, Pace pace) const override {
    return storage().pieces().Repair(path, read_all, pace);
  }
};

// A whole file has no parity, so damage can be found and not repaired.
class WholeFileChecker final : public FileChecker {
 public:
  WholeFileChecker(Storage& storage, std::string scratch_folder)
      : FileChecker(storage, std::move(scratch_folder)) {}

  absl::StatusOr<int> SparePieces(const std::string& path) const override {
    RETURN_IF_ERROR(storage().files().Open(path).status());
    return 0;
  }

  absl::Status Scrub(const std::string& path, const SnapshotFile& entry, Pace pace) const override {
    RETURN_IF_ERROR(SparePieces(path).status());
    absl::Status verified = IsManifest(entry)
                                ? VerifyContents(path, entry)
                                : storage().files().Verify(path, entry.checksum(), pace);
    if (absl::IsDataLoss(verified)) storage().damage().Note(path, verified.message());
    return verified;
  }

 private:
  absl::StatusOr<int> RepairStored(const std::string& path, const SnapshotFile& entry,
                                   bool read_all, Pace pace) const override {
    ASSIGN_OR_RETURN(const int spare, SparePieces(path));
    if (read_all) RETURN_IF_ERROR(Scrub(path, entry, pace));
    return spare;
  }
};

}  // namespace

std::unique_ptr<FileChecker> FileChecker::For(Storage& storage, std::string scratch_folder) {
  if (storage.drives().policy().stripes_data)
    return std::make_unique<StripedFileChecker>(storage, std::move(scratch_folder));
  return std::make_unique<WholeFileChecker>(storage, std::move(scratch_folder));
}

absl::StatusOr<int> FileChecker::Repair(const std::string& path, const SnapshotFile& entry,
                                        bool thorough, Pace pace) const {
  const bool is_listed = storage_.damage().Has(path);
  ASSIGN_OR_RETURN(const int spare, RepairStored(path, entry, thorough || is_listed, pace));
  if (is_listed || (thorough && !entry.verified())) RETURN_IF_ERROR(VerifyContents(path, entry));
  if (is_listed) storage_.damage().Clear(path);
  return spare;
}

absl::Status FileChecker::VerifyContents(const std::string& path, const SnapshotFile& entry) const {
  const SnapshotFolder folder(storage_.files(), ParentOf(path));
  if (IsManifest(entry)) {
    const std::string name = path.substr(path.rfind('/') + 1);
    RETURN_IF_ERROR(storage_.files().Sync(path));
    const absl::StatusOr<stored::SnapshotManifest> manifest = folder.Read(name);
    // In a store that is open, a later format's number can only be damage.
    if (absl::IsFailedPrecondition(manifest.status()))
      return absl::DataLossError(storage_.files().Describe(path) + " is damaged");
    return manifest.ok() ? folder.VerifyMetadata(name, *manifest) : manifest.status();
  }
  const std::string scratch = absl::StrCat(scratch_folder_, "/", layout::Folder(NewUid()));
  RETURN_IF_ERROR(MakeLocalFolder(scratch));
  const absl::Cleanup remove = [&] { RemoveLocal(scratch).IgnoreError(); };
  return folder.FetchVerified(entry, scratch + "/table.sst");
}

}  // namespace embank
