// The folder that --data names, and where the drives are.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/drive/local_file.h"

namespace embank {

// InvalidArgument: `folder`, which need not exist, is or lies inside a drive or the working copies
// of a store, where the server deletes files. Symbolic links are followed, and the check works
// whether or not that store's server is running.
absl::Status CheckOutsideStores(const std::string& folder);

// Locks the folder against other servers until it is destroyed.
class DataFolder {
 public:
  // Locks the folder if it exists, and writes nothing. If `drives` is empty, the store has a single
  // drive inside the folder. InvalidArgument: two of the folders overlap, or a new one lies inside
  // another store. FailedPrecondition: another server has locked the folder.
  static absl::StatusOr<DataFolder> Open(std::string path, const std::vector<std::string>& drives);

  // Checks that a new store may be created on the drives, which are unused. FailedPrecondition:
  // `allowed` is false, or the folder's contents show that there was a store before.
  absl::Status MayFormat(bool allowed) const;

  // Creates and locks the folder if it did not exist. FailedPrecondition: work_path() holds files
  // that are not working copies.
  absl::Status Make();

  const std::vector<std::string>& drive_paths() const { return drive_paths_; }
  std::string work_path() const { return path_ + "/work"; }

 private:
  explicit DataFolder(std::string path) : path_(std::move(path)) {}

  absl::Status Lock();
  absl::Status CheckWorkIsOurs() const;

  std::string path_;
  bool holds_drive_ = false;
  std::vector<std::string> drive_paths_;
  std::optional<Descriptor> lock_;
};

}  // namespace embank
