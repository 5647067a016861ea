// The part of local_file.h that writes files.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <tuple>

#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/aligned_buffer.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// Zeros are written ahead only of appends up to this size, since they double what the disk takes,
// and only once the file has twice as much.
constexpr size_t kSmallAppendBytes = 128 * kKiB;
constexpr uint64_t kMostZerosAhead = kMiB;
constexpr uint64_t kMostReservedBytes = 32 * kMiB;

// A buffer for more than this is a huge page, so that the disk gets one range and not dozens.
constexpr size_t kLargestSmallBuffer = 128 * kKiB;

enum class Mode : uint8_t { kPlain, kBulk, kUncached };

class LocalWriter final : public FileWriter {
 public:
  // The file has `old_bytes` already.
  LocalWriter(std::string path, Descriptor fd, Mode mode, uint64_t old_bytes = 0)
      : path_(std::move(path)), fd_(std::move(fd)), mode_(mode), file_end_(old_bytes) {}
  LocalWriter(const LocalWriter&) = delete;
  LocalWriter& operator=(const LocalWriter&) = delete;

  // Gives back the blocks that were reserved beyond the end. A failure only leaves them for longer.
  ~LocalWriter() override {
    if (reserved_end_ > size_) std::ignore = ftruncate(fd_.get(), lseek(fd_.get(), 0, SEEK_END));
  }

  absl::Status Append(std::span<const absl::string_view> parts) override {
    if (mode_ == Mode::kUncached) return Buffer(parts, 0);
    if (expects_syncs_) return WriteDirectly(parts);
    SetDirect(false);
    RETURN_IF_ERROR(Write(parts));
    if (mode_ == Mode::kBulk) sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    if (mode_ == Mode::kUncached) RETURN_IF_ERROR(WriteBuffer());
    if (fdatasync(fd_.get()) != 0) return FileError("sync", path_, errno);
    RETURN_IF_ERROR(fd_.CheckIsAt(path_));
    if (!name_synced_) RETURN_IF_ERROR(SyncLocal(ParentOf(path_)));
    name_synced_ = true;
    // Only a recovery reads these bytes again; the page cache is better spent on rows.
    posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED);
    return absl::OkStatus();
  }

  absl::Status AppendAndSync(std::span<const absl::string_view> parts) override {
    RETURN_IF_ERROR(mode_ == Mode::kUncached ? Append(parts) : WriteDirectly(parts));
    return Sync();
  }

  void ExpectSyncs() override { expects_syncs_ = true; }

 private:
  absl::Status WriteDirectly(std::span<const absl::string_view> parts) {
    const size_t bytes = TotalSize(parts);
    const bool is_aligned = size_ % kBlockBytes == 0 && bytes % kBlockBytes == 0;
    if (!SetDirect(is_aligned) || !is_aligned) return Write(parts);
    const bool writes_ahead = expects_syncs_ && bytes <= kSmallAppendBytes &&
                              size_ >= 2 * kSmallAppendBytes && size_ + bytes > file_end_;
    const size_t zeros = writes_ahead ? std::min(size_, kMostZerosAhead) : 0;
    RETURN_IF_ERROR(Buffer(parts, zeros));
    if (zeros > 0) std::ranges::fill(buffer_->room().subspan(buffered_, zeros), 0);
    buffered_ += zeros;
    RETURN_IF_ERROR(WriteBuffer());
    file_end_ = std::max(file_end_, size_);
    size_ -= zeros;
    return absl::OkStatus();
  }

  // Adds the parts to the buffer, which is written whenever it is full. If they fit in the largest
  // buffer together with `spare` bytes, that many are left free.
  absl::Status Buffer(std::span<const absl::string_view> parts, size_t spare) {
    const size_t bytes = buffered_ + TotalSize(parts) + spare;
    const size_t wanted = bytes > kLargestSmallBuffer ? AlignedBuffer::kMostBytes
                                                      : std::bit_ceil(std::max(bytes, kBlockBytes));
    if (!buffer_ || buffer_->room().size() < wanted) {
      const auto former = std::exchange(buffer_, std::make_unique<AlignedBuffer>(wanted));
      if (former) std::ranges::copy(former->room().first(buffered_), buffer_->room().begin());
    }
    const std::span<char> room = buffer_->room();
    for (absl::string_view part : parts) {
      while (!part.empty()) {
        if (buffered_ == room.size()) RETURN_IF_ERROR(WriteBuffer());
        const size_t copied = part.copy(&room[buffered_], room.size() - buffered_);
        part.remove_prefix(copied);
        buffered_ += copied;
      }
    }
    return absl::OkStatus();
  }

  absl::Status WriteBuffer() {
    if (buffered_ == 0) return absl::OkStatus();
    if (mode_ == Mode::kPlain && size_ + buffered_ > std::max(reserved_end_, file_end_))
      ReserveAhead();
    SetDirect(size_ % kBlockBytes == 0 && buffered_ % kBlockBytes == 0);
    return Write({{{buffer_->room().data(), std::exchange(buffered_, 0)}}});
  }

  // Direct writes get their blocks one by one, so logs that grow side by side would interleave,
  // and removing one would take thousands of discards. This changes no length, and may fail.
  void ReserveAhead() {
    const uint64_t bytes = std::min(size_ / 8, kMostReservedBytes);
    // The lock keeps OverwriteLocalFile away until the destructor has truncated the file.
    if (bytes < kMiB || flock(fd_.get(), LOCK_EX | LOCK_NB) != 0) return;
    fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size_), static_cast<off_t>(bytes));
    reserved_end_ = size_ + bytes;
  }

  // Turns O_DIRECT on or off. False: the file system does not have it.
  bool SetDirect(bool direct) {
    if (direct != is_direct_ && fcntl(fd_.get(), F_SETFL, direct ? O_DIRECT : 0) != 0) return false;
    is_direct_ = direct;
    return true;
  }

  absl::Status Write(std::span<const absl::string_view> parts) {
    std::vector<iovec> vectors;
    vectors.reserve(parts.size());
    for (const absl::string_view part : parts) {
      if (!part.empty()) vectors.push_back({const_cast<char*>(part.data()), part.size()});
    }
    for (std::span<iovec> left = vectors; !left.empty();) {
      const auto count = static_cast<int>(std::min<size_t>(left.size(), IOV_MAX));
      const ssize_t result =
          TEMP_FAILURE_RETRY(pwritev(fd_.get(), left.data(), count, static_cast<off_t>(size_)));
      // The file system wants larger blocks for O_DIRECT, or a write has ended within one.
      if (result < 0 && errno == EINVAL && is_direct_ && SetDirect(false)) continue;
      if (result < 0) return FileError("write", path_, errno);
      auto written = static_cast<size_t>(result);
      size_ += written;
      for (; !left.empty() && written >= left[0].iov_len; left = left.subspan(1)) {
        written -= left[0].iov_len;
      }
      if (written > 0) {
        left[0] = {static_cast<char*>(left[0].iov_base) + written, left[0].iov_len - written};
      }
    }
    return absl::OkStatus();
  }

  const std::string path_;
  const Descriptor fd_;
  const Mode mode_;
  bool name_synced_ = false;
  bool is_direct_ = false;
  bool expects_syncs_ = false;
  uint64_t size_ = 0;  // Of what was appended.
  uint64_t file_end_;  // With old bytes, and the zeros that were written ahead.
  uint64_t reserved_end_ = 0;
  std::unique_ptr<AlignedBuffer> buffer_;
  size_t buffered_ = 0;
};

absl::StatusOr<std::unique_ptr<FileWriter>> NewLocalWriter(const std::string& path, Mode mode) {
  RETURN_IF_ERROR(RemoveLocal(path));
  ASSIGN_OR_RETURN(Descriptor fd, Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  return std::make_unique<LocalWriter>(path, std::move(fd), mode);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileWriter>> CreateLocalFile(const std::string& path) {
  return NewLocalWriter(path, Mode::kPlain);
}

absl::StatusOr<std::unique_ptr<FileWriter>> OverwriteLocalFile(const std::string& path) {
  ASSIGN_OR_RETURN(Descriptor fd, Descriptor::Open(path, O_WRONLY));
  struct stat facts = {};
  if (fstat(fd.get(), &facts) != 0) return FileError("examine", path, errno);
  if (facts.st_nlink != 1 || flock(fd.get(), LOCK_EX | LOCK_NB) != 0) return CreateLocalFile(path);
  return std::make_unique<LocalWriter>(path, std::move(fd), Mode::kPlain, facts.st_size);
}

absl::StatusOr<std::unique_ptr<FileWriter>> CreateBulkFile(const std::string& path) {
  return NewLocalWriter(path, Mode::kBulk);
}

absl::StatusOr<std::unique_ptr<FileWriter>> CreateUncachedFile(const std::string& path) {
  return NewLocalWriter(path, Mode::kUncached);
}

}  // namespace embank
