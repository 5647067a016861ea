// The part of local_file.h that writes files.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <new>

#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// The size of a huge page, which the disk takes as one range.
constexpr size_t kMostDirectBytes = 2 * kMiB;

// Zeros are written ahead only of appends up to this size, since they double what the disk takes,
// and only once the file has twice as much.
constexpr size_t kSmallAppendBytes = 128 * kKiB;
constexpr uint64_t kMostZerosAhead = kMiB;

// Memory that is aligned to its size, which is a power of two.
class AlignedBuffer {
 public:
  explicit AlignedBuffer(size_t size)
      : room_(static_cast<char*>(operator new(size, std::align_val_t{size})), size) {
    if (size == kMostDirectBytes) madvise(room_.data(), size, MADV_HUGEPAGE);
  }
  AlignedBuffer(const AlignedBuffer&) = delete;
  AlignedBuffer& operator=(const AlignedBuffer&) = delete;
  ~AlignedBuffer() { operator delete(room_.data(), std::align_val_t{room_.size()}); }

  std::span<char> room() const { return room_; }

 private:
  const std::span<char> room_;
};

class LocalWriter final : public FileWriter {
 public:
  LocalWriter(std::string path, Descriptor fd, bool eager)
      : path_(std::move(path)), fd_(std::move(fd)), eager_(eager) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    if (expects_syncs_) return WriteDirectly(parts);
    SetDirect(false);
    RETURN_IF_ERROR(Write(parts));
    if (eager_) sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    if (fdatasync(fd_.get()) != 0) return FileError("sync", path_, errno);
    RETURN_IF_ERROR(fd_.CheckIsAt(path_));
    if (!name_synced_) RETURN_IF_ERROR(SyncLocal(ParentOf(path_)));
    name_synced_ = true;
    // Only a recovery reads these bytes again; the page cache is better spent on rows.
    posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED);
    return absl::OkStatus();
  }

  absl::Status AppendAndSync(std::span<const absl::string_view> parts) override {
    RETURN_IF_ERROR(WriteDirectly(parts));
    return Sync();
  }

  void ExpectSyncs() override { expects_syncs_ = true; }

 private:
  absl::Status WriteDirectly(std::span<const absl::string_view> parts) {
    size_t bytes = 0;
    for (const absl::string_view part : parts) bytes += part.size();
    const bool is_aligned = size_ % kBlockBytes == 0 && bytes % kBlockBytes == 0;
    if (!SetDirect(is_aligned) || !is_aligned) return Write(parts);
    const bool writes_ahead = expects_syncs_ && bytes <= kSmallAppendBytes &&
                              size_ >= 2 * kSmallAppendBytes && size_ + bytes > zeros_end_;
    const size_t zeros = writes_ahead ? std::min(size_, kMostZerosAhead) : 0;
    const size_t wanted = std::min(std::bit_ceil(bytes + zeros), kMostDirectBytes);
    if (!buffer_ || buffer_->room().size() < wanted)
      buffer_ = std::make_unique<AlignedBuffer>(wanted);
    const std::span<char> room = buffer_->room();
    size_t filled = 0;
    for (absl::string_view part : parts) {
      while (!part.empty()) {
        if (filled == room.size())
          RETURN_IF_ERROR(Write({{{room.data(), std::exchange(filled, 0)}}}));
        const size_t copied = part.copy(&room[filled], room.size() - filled);
        part.remove_prefix(copied);
        filled += copied;
      }
    }
    std::ranges::fill(room.subspan(filled, zeros), 0);
    RETURN_IF_ERROR(Write({{{room.data(), filled + zeros}}}));
    zeros_end_ = std::max(zeros_end_, size_);
    size_ -= zeros;
    return absl::OkStatus();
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
  const bool eager_;
  bool name_synced_ = false;
  bool is_direct_ = false;
  bool expects_syncs_ = false;
  uint64_t size_ = 0;  // Without those zeros.
  uint64_t zeros_end_ = 0;
  std::unique_ptr<AlignedBuffer> buffer_;
};

absl::StatusOr<std::unique_ptr<FileWriter>> NewLocalWriter(const std::string& path, bool eager) {
  RETURN_IF_ERROR(RemoveLocal(path));
  ASSIGN_OR_RETURN(Descriptor fd, Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  return std::make_unique<LocalWriter>(path, std::move(fd), eager);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileWriter>> CreateLocalFile(const std::string& path) {
  return NewLocalWriter(path, /*eager=*/false);
}

absl::StatusOr<std::unique_ptr<FileWriter>> CreateBulkFile(const std::string& path) {
  return NewLocalWriter(path, /*eager=*/true);
}

}  // namespace embank
