#include "storage/drive/drive.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

absl::Status Copy(const FileReader& from, FileWriter& to) {
  RETURN_IF_ERROR(ReadInParts(from, [&](absl::string_view part) { return to.Append({{part}}); }));
  return to.Sync();
}

}  // namespace

absl::Status FileWriter::AppendAndSync(std::span<const absl::string_view> parts) {
  RETURN_IF_ERROR(Append(parts));
  return Sync();
}

absl::Status ReadInParts(const FileReader& file,
                         absl::FunctionRef<absl::Status(absl::string_view)> visit) {
  std::string part;
  for (uint64_t offset = 0; offset < file.size(); offset += part.size()) {
    part.resize(std::min(kMiB, file.size() - offset));
    RETURN_IF_ERROR(file.Read(offset, part));
    RETURN_IF_ERROR(visit(part));
  }
  return absl::OkStatus();
}

std::optional<uint64_t> EpochOf(absl::string_view name) {
  uint64_t epoch = 0;
  if (absl::SimpleAtoi(name.substr(0, name.find('-')), &epoch)) return epoch;
  return std::nullopt;
}

absl::Status Drive::Fence(const std::string& folder, uint64_t /*epoch*/) {
  return absl::UnimplementedError(absl::StrCat(Describe(folder), " cannot be fenced"));
}

absl::StatusOr<std::unique_ptr<FileWriter>> Drive::Recycle(const std::string& former,
                                                           const std::string& path) {
  RETURN_IF_ERROR(Remove(former));
  return Create(path);
}

absl::Status Drive::Upload(const FinishedFile& local, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenFinishedFile(local));
  ASSIGN_OR_RETURN(const auto to, Create(path));
  return Copy(*from, *to);
}

absl::Status Drive::Reupload(const FinishedFile& local, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenFinishedFile(local));
  ASSIGN_OR_RETURN(const auto to, Draft(path));
  return Copy(*from, *to);
}

absl::Status FileStore::Verify(const std::string& path, uint32_t checksum, Pace pace) {
  RETURN_IF_ERROR(Sync(path));
  ASSIGN_OR_RETURN(const auto file, Open(path));
  return VerifyChecksum(*file, Describe(path), checksum, pace);
}

absl::Status FileStore::Download(const std::string& path, const std::string& local_path) {
  ASSIGN_OR_RETURN(const auto from, Open(path));
  ASSIGN_OR_RETURN(const auto to, CreateBulkFile(local_path));
  return Copy(*from, *to);
}

absl::Status FileStore::Link(const std::string& from, const std::string& /*to*/) {
  return absl::UnimplementedError(absl::StrCat(Describe(from), " cannot be linked"));
}

absl::StatusOr<std::string> FileStore::Get(const std::string& path) {
  ASSIGN_OR_RETURN(const auto file, Open(path));
  std::string contents(file->size(), '\0');
  RETURN_IF_ERROR(file->Read(0, contents));
  return contents;
}

}  // namespace embank
