#include "src/store/data_folder.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/store/layout.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"
#include "storage/pool/drive_label.h"

namespace embank {
namespace {

constexpr char kDrive[] = "drive";
constexpr char kWork[] = "work";
constexpr size_t kMostDrives = 32;
// The check of a drive that takes longer than this is skipped, because a store must be able to
// start while a drive hangs.
constexpr absl::Duration kLongestPlaceCheck = absl::Seconds(2);

// Returns an absolute path that ends in '/'. It does not follow symbolic links, because that could
// hang on a failing drive. If a link makes two paths name the same folder, the drives' locks catch
// that.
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

// Empty if the folder cannot be listed.
std::vector<std::string> NamesIn(const std::filesystem::path& folder) {
  return ListLocalFolder(folder).value_or(std::vector<std::string>());
}

bool IsUid(const std::string& name) {
  return name.size() == 16 && std::ranges::all_of(name, absl::ascii_isxdigit);
}

bool IsGeneration(const std::string& name) {
  return std::ranges::all_of(name, absl::ascii_isdigit);
}

// Whether `work / name` is a folder that a server leaves behind when it has no shards there: a
// namespace's folder that holds only generation folders, or the staging folder of restores.
bool IsLeftover(const std::filesystem::path& work, const std::string& name) {
  const absl::StatusOr<std::vector<std::string>> inside = ListLocalFolder(work / name);
  if (!inside.ok()) return false;
  if (name == layout::kStagingFolder) return std::ranges::all_of(*inside, IsUid);
  return IsUid(name) && std::ranges::all_of(*inside, IsGeneration);
}

// Whether `folder` is a namespace's folder with a shard in it: UID/GENERATION/NAME-00003-of-00008.
bool HoldsShards(const std::filesystem::path& folder) {
  if (!IsUid(folder.filename())) return false;
  return std::ranges::any_of(NamesIn(folder), [&](const std::string& generation) {
    return IsGeneration(generation) &&
           std::ranges::any_of(NamesIn(folder / generation), [](const std::string& shard) {
             return fnmatch("*-????\?-of-?????", shard.c_str(), 0) == 0;
           });
  });
}

// Whether `path` is the label of a cluster's drive. See docs/formats.md.
bool IsMemberLabel(const std::filesystem::path& path) {
  constexpr absl::string_view kMemberMagic = "EMBKMEMB";
  std::error_code unknown;
  if (path.filename() != "member" || !std::filesystem::is_regular_file(path, unknown)) return false;
  std::string start(kMemberMagic.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start == kMemberMagic;
}

// Whether the contents of `folder` show that it is a drive or holds working copies.
bool HoldsStoreFiles(const std::filesystem::path& folder) {
  return std::ranges::any_of(NamesIn(folder), [&](const std::string& name) {
    return DriveLabel::Parse(name) || IsMemberLabel(folder / name) || HoldsShards(folder / name);
  });
}

// Like HoldsStoreFiles, but also true for an empty or missing DATA/work if DATA/drive is a drive.
bool IsStoreFolder(const std::filesystem::path& folder) {
  return HoldsStoreFiles(folder) ||
         (folder.filename() == kWork && HoldsStoreFiles(folder.parent_path() / kDrive));
}

absl::Status CheckOutside(const std::string& folder,
                          bool (*belongs_to_store)(const std::filesystem::path&)) {
  std::error_code unknown;
  std::filesystem::path real = std::filesystem::absolute(folder, unknown);
  // It takes two passes, because the first does not resolve a link that follows "missing/..".
  for (int pass = 0; pass < 2; ++pass) real = std::filesystem::weakly_canonical(real, unknown);
  for (; real.has_relative_path(); real = real.parent_path()) {
    if (!belongs_to_store(real)) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s lies in %s, which is a drive or the working copies of a store, where "
                        "files get deleted; "
                        "give a folder outside it",
                        folder, real.string()));
  }
  return absl::OkStatus();
}

// Checks that a new --data or --drive folder is not inside another store. A folder that is already
// in use is accepted wherever it is.
absl::Status CheckPlaceOfNewFolder(const std::string& folder) {
  std::error_code unknown;
  if (HoldsStoreFiles(folder) || std::filesystem::is_directory(folder + "/" + kWork, unknown))
    return absl::OkStatus();
  return CheckOutside(folder, HoldsStoreFiles);
}

absl::Status CheckPlacesOfNewFolders(const std::vector<std::string>& folders) {
  std::vector<Future<absl::Status>> checks;
  checks.reserve(folders.size());
  for (const std::string& folder : folders)
    checks.emplace_back([folder] { return CheckPlaceOfNewFolder(folder); });
  const absl::Time deadline = Now() + kLongestPlaceCheck;
  for (Future<absl::Status>& check : checks)
    RETURN_IF_ERROR(check.Take(deadline - Now()).value_or(absl::OkStatus()));
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOutsideStores(const std::string& folder) {
  return CheckOutside(folder, IsStoreFolder);
}

absl::StatusOr<DataFolder> DataFolder::Open(std::string path,
                                            const std::vector<std::string>& drives) {
  if (drives.size() > kMostDrives) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d drives were given; give at most %d", drives.size(), kMostDrives));
  }
  std::vector<std::string> folders = drives;
  // A store that had no --drive keeps its first drive there when it gets more.
  const auto first = std::ranges::find_if(folders, [&](const std::string& drive) {
    return !drive.empty() && !path.empty() && Resolved(drive) == Resolved(path + "/" + kDrive);
  });
  const bool holds_drive = drives.empty() || first != folders.end();
  if (first != folders.end()) folders.erase(first);
  folders.push_back(path);
  RETURN_IF_ERROR(CheckApart(folders));
  RETURN_IF_ERROR(CheckPlacesOfNewFolders(folders));
  DataFolder folder(std::move(path));
  folder.holds_drive_ = holds_drive;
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

absl::Status DataFolder::CheckWorkIsOurs() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListLocalFolder(work_path()));
  for (const std::string& name : names) {
    if (name == "lost+found" || HoldsShards(work_path() + "/" + name) ||
        IsLeftover(work_path(), name))
      continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s holds '%s', which is no working copy, and the server deletes files there; move it "
        "away, or give --data an empty folder",
        work_path(), absl::CHexEscape(name)));
  }
  return absl::OkStatus();
}

absl::Status DataFolder::Make() {
  RETURN_IF_ERROR(CheckWorkIsOurs());
  if (lock_) return absl::OkStatus();
  RETURN_IF_ERROR(MakeLocalFolder(path_));
  return Lock();
}

}  // namespace embank
