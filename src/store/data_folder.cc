#include "src/store/data_folder.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr char kDrive[] = "drive";
constexpr size_t kMostDrives = 32;

// An absolute path that ends in '/'. Following links could hang on a drive, so a folder that is
// given twice through one is left to the drives' locks.
std::string Resolved(const std::string& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().string();
}

absl::Status CheckApart(const std::vector<std::string>& folders) {
  if (std::ranges::count(folders, "") > 0) {
    return absl::InvalidArgumentError("--data or a --drive is empty; give a folder");
  }
  std::vector<std::string> resolved(folders.size());
  std::ranges::transform(folders, resolved.begin(), Resolved);
  for (size_t inner = 0; inner < folders.size(); ++inner) {
    for (size_t outer = 0; outer < folders.size(); ++outer) {
      if (inner == outer || !resolved[inner].starts_with(resolved[outer])) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is the same folder as %s, or inside it; give --data and each --drive a folder of its "
          "own",
          folders[inner], folders[outer]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DataFolder> DataFolder::Open(std::string path,
                                            const std::vector<std::string>& drives) {
  if (drives.size() > kMostDrives) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d drives were given; give at most %d", drives.size(), kMostDrives));
  }
  std::vector<std::string> folders = drives;
  folders.push_back(path);
  RETURN_IF_ERROR(CheckApart(folders));
  DataFolder folder(std::move(path));
  folder.holds_drive_ = drives.empty();
  folder.drive_paths_ = drives.empty() ? std::vector{folder.path_ + "/" + kDrive} : drives;
  if (absl::Status locked = folder.Lock(); !absl::IsNotFound(locked)) RETURN_IF_ERROR(locked);
  return folder;
}

absl::Status DataFolder::Lock() {
  absl::StatusOr<Descriptor> lock = Descriptor::LockFolder(path_);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::FailedPreconditionError(lock.status().message());
  }
  RETURN_IF_ERROR(lock.status());
  lock_.emplace(*std::move(lock));
  return absl::OkStatus();
}

absl::Status DataFolder::MayFormat(bool allowed) const {
  const std::string drives = absl::StrJoin(drive_paths_, ", ");
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListLocalFolder(path_));
  std::erase(names, "lost+found");
  if (holds_drive_) std::erase(names, kDrive);
  if (!names.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s holds '%s' but no store is in %s; if there was one, give --drive for each of its "
        "drives or restore it from a backup, and otherwise give --data an empty folder",
        path_, absl::CHexEscape(names.front()), drives));
  }
  if (allowed) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "there is no store in %s, and --create is never; check that the right disks are mounted, or "
      "pass --create if-missing",
      drives));
}

absl::Status DataFolder::Make() {
  if (lock_) return absl::OkStatus();
  RETURN_IF_ERROR(MakeLocalFolder(path_));
  return Lock();
}

}  // namespace embank
