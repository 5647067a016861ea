#include "storage/drive/file_checksum.h"

#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

absl::Status WrongChecksum(const std::string& name) {
  return absl::DataLossError(name + " is damaged: its checksum is wrong");
}

class ChecksummedReader final : public FileReader {
 public:
  ChecksummedReader(std::unique_ptr<FileReader> reader, FinishedFile file)
      : reader_(std::move(reader)), file_(std::move(file)) {}

  uint64_t size() const override { return reader_->size(); }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    if (const absl::Status read = reader_->Read(offset, out); !read.ok())
      return absl::DataLossError(read.message());
    so_far_ = Crc32c(AsBytes(out), offset == 0 ? 0 : so_far_);
    const bool is_wrong = offset + out.size() == size() && so_far_ != file_.checksum;
    return is_wrong ? WrongChecksum(file_.path) : absl::OkStatus();
  }

 private:
  const std::unique_ptr<FileReader> reader_;
  const FinishedFile file_;
  mutable uint32_t so_far_ = 0;
};

absl::StatusOr<std::unique_ptr<FileReader>> Checksummed(
    absl::StatusOr<std::unique_ptr<FileReader>> reader, const FinishedFile& file) {
  if (absl::IsNotFound(reader.status())) return absl::DataLossError(file.path + " is missing");
  RETURN_IF_ERROR(reader.status());
  if ((*reader)->size() == 0 && file.checksum != 0) return WrongChecksum(file.path);
  return std::make_unique<ChecksummedReader>(*std::move(reader), file);
}

absl::Status ReadPaced(const FileReader& file, Pace pace,
                       absl::FunctionRef<void(absl::string_view)> visit) {
  return ReadInParts(file, [&](absl::string_view part) {
    visit(part);
    return pace(part.size()) ? absl::OkStatus()
                             : absl::CancelledError("the check of a file was interrupted");
  });
}

}  // namespace

absl::StatusOr<uint32_t> ChecksumOf(const FileReader& file, Pace pace) {
  uint32_t checksum = 0;
  RETURN_IF_ERROR(
      ReadPaced(file, pace, [&](absl::string_view part) { checksum = Crc32c(part, checksum); }));
  return checksum;
}

absl::Status VerifyChecksum(const FileReader& file, const std::string& name, uint32_t checksum,
                            Pace pace) {
  ASSIGN_OR_RETURN(const uint32_t found, ChecksumOf(file, pace));
  return found == checksum ? absl::OkStatus() : WrongChecksum(name);
}

absl::StatusOr<std::unique_ptr<FileReader>> OpenFinishedFile(const FinishedFile& file) {
  return Checksummed(OpenLocalFileOnDisk(file.path), file);
}

absl::Status VerifyFinishedFile(const FinishedFile& file, Pace pace) {
  ASSIGN_OR_RETURN(const auto reader, Checksummed(OpenLocalFile(file.path), file));
  return ReadPaced(*reader, pace, [](absl::string_view) {});
}

absl::Status VerifyOnDisk(const FinishedFile& file, Pace pace) {
  ASSIGN_OR_RETURN(const auto reader, OpenFinishedFile(file));
  return ReadPaced(*reader, pace, [](absl::string_view) {});
}

}  // namespace embank
