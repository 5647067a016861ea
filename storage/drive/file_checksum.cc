#include "storage/drive/file_checksum.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// How far ahead of its reads VerifyOnDisk drops pages. It is more than a reader asks the kernel to
// fetch ahead, so that nothing comes from the disk twice.
constexpr uint64_t kDroppedAheadBytes = 16 * kMiB;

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
  absl::StatusOr<std::unique_ptr<FileReader>> reader = OpenLocalFile(file.path);
  if (absl::IsNotFound(reader.status())) return absl::DataLossError(file.path + " is missing");
  RETURN_IF_ERROR(reader.status());
  if ((*reader)->size() == 0 && file.checksum != 0) return WrongChecksum(file.path);
  return std::make_unique<ChecksummedReader>(*std::move(reader), file);
}

absl::Status VerifyFinishedFile(const FinishedFile& file, Pace pace) {
  ASSIGN_OR_RETURN(const auto reader, OpenFinishedFile(file));
  return ReadPaced(*reader, pace, [](absl::string_view) {});
}

absl::Status VerifyOnDisk(const FinishedFile& file, Pace pace) {
  ASSIGN_OR_RETURN(const auto reader, OpenFinishedFile(file));
  ASSIGN_OR_RETURN(const Descriptor fd, Descriptor::Open(file.path, O_RDONLY));
  uint64_t read = 0;
  uint64_t dropped = 0;
  const auto advance = [&](absl::string_view part) {
    for (read += part.size(); dropped < read + kDroppedAheadBytes; dropped += kDroppedAheadBytes)
      posix_fadvise(fd.get(), static_cast<off_t>(dropped), kDroppedAheadBytes, POSIX_FADV_DONTNEED);
  };
  advance("");
  return ReadPaced(*reader, pace, advance);
}

}  // namespace embank
