#include "storage/drive/local_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_format.h"
#include "storage/base/status.h"
#include "storage/drive/aligned_buffer.h"

namespace embank {
namespace {

constexpr size_t kLargeReadBytes = 64 << 10;
constexpr size_t kReadsAhead = 4;
// The kernel frees only whole folios, which are at most this large.
constexpr uint64_t kLargestFolioBytes = 2 * kMiB;

absl::Status EndsBefore(const std::string& path, uint64_t offset) {
  return absl::OutOfRangeError(absl::StrFormat("%s ends before byte %d", path, offset));
}

class LocalReader final : public FileReader {
 public:
  LocalReader(std::string path, Descriptor fd, const struct stat& facts, bool is_one_pass)
      : path_(std::move(path)),
        fd_(std::move(fd)),
        size_(facts.st_size),
        drops_pages_(is_one_pass && facts.st_nlink == 1) {}

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    // A large read is part of a pass, often over several files in turn or with this one reopened
    // for each part, and the kernel would not see that.
    if (out.size() >= kLargeReadBytes) {
      posix_fadvise(fd_.get(), static_cast<off_t>(offset),
                    static_cast<off_t>(kReadsAhead * out.size()), POSIX_FADV_WILLNEED);
      if (drops_pages_) DropPagesBehind(fd_, offset);
    }
    while (!out.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset)));
      if (count < 0) return FileError("read", path_, errno);
      if (count == 0) return EndsBefore(path_, offset);
      out = out.subspan(count);
      offset += count;
    }
    return absl::OkStatus();
  }

 private:
  const std::string path_;
  const Descriptor fd_;
  const uint64_t size_;
  const bool drops_pages_;
};

class DiskReader final : public FileReader {
 public:
  DiskReader(std::string path, Descriptor fd, const struct stat& facts)
      : path_(std::move(path)),
        fd_(std::move(fd)),
        size_(facts.st_size),
        buffer_(std::bit_ceil(std::clamp<size_t>(size_, kBlockBytes, AlignedBuffer::kMostBytes))) {
    if (fcntl(fd_.get(), F_SETFL, O_DIRECT) != 0) UsePageCache();
  }

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      if (offset < start_ || offset >= start_ + window_.size()) RETURN_IF_ERROR(Fill(offset));
      const size_t copied = window_.copy(out.data(), out.size(), offset - start_);
      out = out.subspan(copied);
      offset += copied;
    }
    return absl::OkStatus();
  }

 private:
  void UsePageCache() const {
    fcntl(fd_.get(), F_SETFL, 0);
    posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED);
  }

  absl::Status Fill(uint64_t offset) const {
    const std::span<char> room = buffer_.room();
    window_ = "";
    start_ = offset / kBlockBytes * kBlockBytes;
    const auto read = [&] {
      return TEMP_FAILURE_RETRY(
          pread(fd_.get(), room.data(), room.size(), static_cast<off_t>(start_)));
    };
    ssize_t count = read();
    // The file system wants larger blocks for O_DIRECT.
    if (count < 0 && errno == EINVAL) {
      UsePageCache();
      count = read();
    }
    if (count < 0) return FileError("read", path_, errno);
    if (start_ + count <= offset) return EndsBefore(path_, offset);
    window_ = {room.data(), static_cast<size_t>(count)};
    return absl::OkStatus();
  }

  const std::string path_;
  const Descriptor fd_;
  const uint64_t size_;
  const AlignedBuffer buffer_;
  mutable uint64_t start_ = 0;  // Of `window_` in the file.
  mutable absl::string_view window_;
};

template <typename Reader>
absl::StatusOr<std::unique_ptr<FileReader>> OpenWith(const std::string& path, auto... options) {
  ASSIGN_OR_RETURN(Descriptor fd, Descriptor::Open(path, O_RDONLY));
  struct stat facts = {};
  if (fstat(fd.get(), &facts) != 0) return FileError("examine", path, errno);
  return std::make_unique<Reader>(path, std::move(fd), facts, options...);
}

}  // namespace

absl::StatusOr<Descriptor> Descriptor::Open(const std::string& path, int flags) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, 0644);
  if (fd < 0) return FileError("open", path, errno);
  return Descriptor(fd);
}

absl::StatusOr<Descriptor> Descriptor::LockFolder(const std::string& path) {
  ASSIGN_OR_RETURN(Descriptor folder, Open(path, O_RDONLY | O_DIRECTORY));
  if (flock(folder.get(), LOCK_EX | LOCK_NB) == 0) return folder;
  if (errno != EWOULDBLOCK) return FileError("lock", path, errno);
  return absl::AlreadyExistsError(
      absl::StrCat(path, " is in use by another server; stop that one, or give another folder"));
}

absl::Status Descriptor::CheckIsAt(const std::string& path) const {
  struct stat opened = {};
  struct stat present = {};
  if (fstat(fd_, &opened) != 0 || stat(path.c_str(), &present) != 0) {
    return FileError("find", path, errno);
  }
  if (opened.st_dev == present.st_dev && opened.st_ino == present.st_ino) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(path, " was replaced while it was in use"));
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

absl::Status FileError(absl::string_view action, absl::string_view path, int error_number) {
  const std::string message = absl::StrFormat("cannot %s %s: %s", action, path,
                                              std::generic_category().message(error_number));
  switch (error_number) {
    case ENOENT:
      return absl::NotFoundError(message);
    case ENOSPC:
    case EDQUOT:
      return absl::ResourceExhaustedError(message + "; the disk is full, so free space on it");
    case EACCES:
    case EPERM:
      return absl::PermissionDeniedError(message + "; check its owner and mode");
    default:
      return absl::UnavailableError(message);
  }
}

void DropPagesBehind(const Descriptor& file, uint64_t offset) {
  const uint64_t folio = offset / kLargestFolioBytes;
  if (folio < 2) return;
  posix_fadvise(file.get(), static_cast<off_t>((folio - 2) * kLargestFolioBytes),
                kLargestFolioBytes, POSIX_FADV_DONTNEED);
}

absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFile(const std::string& path) {
  return OpenWith<LocalReader>(path, /*is_one_pass=*/false);
}

absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFileForOnePass(const std::string& path) {
  return OpenWith<LocalReader>(path, /*is_one_pass=*/true);
}

absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFileOnDisk(const std::string& path) {
  return OpenWith<DiskReader>(path);
}

absl::Status SyncLocal(const std::string& path) {
  ASSIGN_OR_RETURN(const Descriptor fd, Descriptor::Open(path, O_RDONLY));
  return fsync(fd.get()) == 0 ? absl::OkStatus() : FileError("sync", path, errno);
}

absl::Status MakeLocalFolder(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return absl::OkStatus();
  const std::string parent = ParentOf(path);
  if (parent != path) RETURN_IF_ERROR(MakeLocalFolder(parent));
  std::error_code error;
  std::filesystem::create_directory(path, error);
  return error ? FileError("create the folder", path, error.value()) : SyncLocal(parent);
}

absl::StatusOr<std::vector<std::string>> ListLocalFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error.value() != ENOENT) return FileError("list", path, error.value());
  std::ranges::sort(names);
  return names;
}

absl::Status RemoveLocal(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return error ? FileError("remove", path, error.value()) : absl::OkStatus();
}

std::string ParentOf(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

}  // namespace embank
