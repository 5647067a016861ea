// The folder that --data names, and where the drives are.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/drive/local_file.h"

namespace embank {

// Keeps other servers out of the folder for as long as it lives.
class DataFolder {
 public:
  // Takes the folder if it exists, and writes nothing. With no `drives`, the one drive is inside.
  // InvalidArgument: two of the folders overlap. FailedPrecondition: another server has it.
  static absl::StatusOr<DataFolder> Open(std::string path, const std::vector<std::string>& drives);

  // FailedPrecondition: unused drives must not become a new store, since the operator has not
  // allowed that or the folder shows that there was one.
  absl::Status MayFormat(bool allowed) const;

  // Creates and takes the folder, if it did not exist.
  absl::Status Make();

  const std::vector<std::string>& drive_paths() const { return drive_paths_; }
  std::string work_path() const { return path_ + "/work"; }

 private:
  explicit DataFolder(std::string path) : path_(std::move(path)) {}

  absl::Status Lock();

  std::string path_;
  bool holds_drive_ = false;
  std::vector<std::string> drive_paths_;
  std::optional<Descriptor> lock_;
};

}  // namespace embank
