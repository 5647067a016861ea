#include "src/cluster/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "storage/drive_catalog.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr char kDrive[] = "drive";

// Checks that the folder holds nothing but what a new filesystem or an interrupted first start
// leaves. Anything else may be the remains of a store, or someone else's files.
absl::Status CheckBlank(const std::string& path, std::vector<std::string> on_drive) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListLocalFolder(path));
  std::erase(names, "lost+found");
  std::erase(names, kDrive);
  std::erase(on_drive, absl::StrCat(kCatalogPath, ".tmp"));
  for (const std::string& name : on_drive) names.push_back(absl::StrCat(kDrive, "/", name));
  if (names.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s holds '%s' but no store, as %s/%s is missing; if it was a store, restore it from a "
      "backup, and otherwise give --data an empty folder",
      path, names.front(), kDrive, kCatalogPath));
}

}  // namespace

absl::StatusOr<DataFolder> DataFolder::Open(const std::string& path, bool may_create) {
  absl::Status no_store = absl::FailedPreconditionError(absl::StrFormat(
      "%s holds no store, and --create is never; check that the right disk is mounted, or pass "
      "--create if-missing",
      path));
  if (may_create) RETURN_IF_ERROR(MakeLocalFolder(path));
  absl::StatusOr<Descriptor> lock = Descriptor::Open(path, O_RDONLY | O_DIRECTORY);
  if (absl::IsNotFound(lock.status())) return no_store;
  RETURN_IF_ERROR(lock.status());
  if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", path, errno);
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s is in use by another server; stop that one, or give --data another folder", path));
  }
  DataFolder folder(path, *std::move(lock));
  ASSIGN_OR_RETURN(auto on_drive, ListLocalFolder(folder.drive_path()));
  if (std::ranges::count(on_drive, kCatalogPath) == 0) {
    RETURN_IF_ERROR(CheckBlank(path, std::move(on_drive)));
    if (!may_create) return no_store;
  }
  return folder;
}

std::string DataFolder::drive_path() const { return absl::StrCat(path_, "/", kDrive); }
std::string DataFolder::work_path() const { return path_ + "/work"; }

}  // namespace embank
