// The folder that --data names.

#pragma once

#include <string>

#include "storage/local_file.h"

namespace embank {

// Keeps other servers out of the folder for as long as it lives.
class DataFolder {
 public:
  // Takes the folder. One that holds no store is accepted only if `may_create` and it is empty
  // or missing. FailedPrecondition: says which of these is not so; nothing has changed.
  static absl::StatusOr<DataFolder> Open(const std::string& path, bool may_create);

  std::string drive_path() const;
  std::string work_path() const;

 private:
  DataFolder(std::string path, Descriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  Descriptor lock_;
};

}  // namespace embank
