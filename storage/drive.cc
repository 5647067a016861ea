#include "storage/drive.h"

#include <algorithm>

#include "storage/bytes.h"
#include "storage/local_file.h"
#include "storage/status.h"

namespace embank {
namespace {

absl::Status Copy(const FileReader& from, FileWriter& to) {
  std::string buffer;
  for (uint64_t offset = 0; offset < from.size(); offset += buffer.size()) {
    buffer.resize(std::min(kMiB, from.size() - offset));
    RETURN_IF_ERROR(from.Read(offset, buffer));
    RETURN_IF_ERROR(to.Append({{buffer}}));
  }
  return to.Sync();
}

}  // namespace

absl::Status Drive::Upload(const std::string& local_path, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenLocalFile(local_path));
  ASSIGN_OR_RETURN(const auto to, Create(path));
  return Copy(*from, *to);
}

absl::Status FileStore::Download(const std::string& path, const std::string& local_path) {
  ASSIGN_OR_RETURN(const auto from, Open(path));
  ASSIGN_OR_RETURN(const auto to, CreateBulkFile(local_path));
  return Copy(*from, *to);
}

absl::StatusOr<std::string> FileStore::Get(const std::string& path) {
  ASSIGN_OR_RETURN(const auto file, Open(path));
  std::string contents(file->size(), '\0');
  RETURN_IF_ERROR(file->Read(0, contents));
  return contents;
}

}  // namespace embank
