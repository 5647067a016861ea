#include "src/formats/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "src/formats/tensor.h"
#include "storage/base/bytes.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank::formats {

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  std::string partial = absl::StrCat(path, ".partial-", static_cast<uint32_t>(RandomBits()));
  ASSIGN_OR_RETURN(Descriptor fd, Descriptor::Open(partial, O_WRONLY | O_CREAT | O_EXCL));
  return std::unique_ptr<OutputFile>(new OutputFile(path, std::move(partial), std::move(fd)));
}

OutputFile::~OutputFile() { unlink(partial_path_.c_str()); }

absl::Status OutputFile::Write(uint64_t offset, absl::string_view bytes) {
  unflushed_bytes_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(
        pwrite(fd_->get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (written < 0) return FileError("write", path_, errno);
    bytes.remove_prefix(written);
    offset += written;
  }
  // This starts the disk on the new pages, so that Close has little to wait for, and frees those
  // that it has finished, so that a few pages serve for the whole file. Close reports any error.
  if (unflushed_bytes_ >= 4 * kMiB) {
    posix_fadvise(fd_->get(), 0, 0, POSIX_FADV_DONTNEED);
    unflushed_bytes_ = 0;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Copy(uint64_t offset, const OutputFile& source, uint64_t source_offset,
                              uint64_t bytes) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> reader, source.OpenForReading());
  for (uint64_t done = 0; done < bytes; done += kMiB) {
    ASSIGN_OR_RETURN(const std::string run,
                     ReadBytes(*reader, source_offset + done, std::min(bytes - done, kMiB)));
    RETURN_IF_ERROR(Write(offset + done, run));
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Close() {
  if (fdatasync(fd_->get()) != 0) return FileError("sync", path_, errno);
  fd_.reset();
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (std::rename(partial_path_.c_str(), path_.c_str()) == 0) return absl::OkStatus();
  return FileError("replace", path_, errno);
}

}  // namespace embank::formats
