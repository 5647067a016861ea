#include "storage/s3/s3_reader.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "storage/base/bytes.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// Opening reads this much: unlike HEAD, a GET says why it fails, and small files need no more.
constexpr uint64_t kOpeningBytes = uint64_t{64} * 1024;
constexpr uint64_t kRangeBytes = 4 * kMiB;

class S3Reader final : public FileReader {
 public:
  S3Reader(std::shared_ptr<S3Client> client, std::string key)
      : client_(std::move(client)), key_(std::move(key)), name_(client_->Describe(key_)) {}

  absl::Status Open() {
    absl::StatusOr<S3Reply> reply = Fetch(0, kOpeningBytes);
    // An empty object has no range at all.
    if (absl::IsOutOfRange(reply.status())) return absl::OkStatus();
    RETURN_IF_ERROR(reply.status());
    const std::string range = reply->Header("content-range");
    size_ = reply->body.size();
    if (reply->status == 206 && !absl::SimpleAtoi(range.substr(range.find('/') + 1), &size_)) {
      return WrongRange();
    }
    etag_ = reply->Header("etag");
    const MutexLock lock(&mu_);
    window_ = std::move(reply->body);
    return absl::OkStatus();
  }

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    if (offset > size_ || out.size() > size_ - offset) {
      return absl::OutOfRangeError(absl::StrCat("cannot read ", out.size(), " bytes at ", offset,
                                                " of ", name_, ": it has only ", size_));
    }
    const MutexLock lock(&mu_);
    while (!out.empty()) {
      if (offset < window_offset_ || offset >= window_offset_ + window_.size()) {
        RETURN_IF_ERROR(MoveWindow(offset));
      }
      const size_t copied = window_.copy(out.data(), out.size(), offset - window_offset_);
      offset += copied;
      out = out.subspan(copied);
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<S3Reply> Fetch(uint64_t offset, uint64_t bytes) const {
    const std::string range = absl::StrCat("bytes=", offset, "-", offset + bytes - 1);
    return client_->Send({.method = "GET", .key = key_, .headers = {{"range", range}}},
                         "read " + name_);
  }

  absl::Status MoveWindow(uint64_t offset) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    const uint64_t bytes = std::min(kRangeBytes, size_ - offset);
    absl::StatusOr<S3Reply> reply = Fetch(offset, bytes);
    if (reply.ok() ? reply->Header("etag") != etag_ : absl::IsOutOfRange(reply.status())) {
      return absl::UnavailableError(absl::StrCat(name_, " was replaced while open: try again"));
    }
    RETURN_IF_ERROR(reply.status());
    if (reply->body.size() != bytes ||
        !absl::StartsWith(reply->Header("content-range"), absl::StrCat("bytes ", offset, "-"))) {
      return WrongRange();
    }
    window_offset_ = offset;
    window_ = std::move(reply->body);
    return absl::OkStatus();
  }

  absl::Status WrongRange() const {
    return absl::UnavailableError(absl::StrCat(
        "cannot read ", name_, ": the server sent other bytes than were asked for; check that it ",
        "and any proxy support ranges"));
  }

  const std::shared_ptr<S3Client> client_;
  const std::string key_;
  const std::string name_;
  uint64_t size_ = 0;
  std::string etag_;

  mutable Mutex mu_;
  mutable uint64_t window_offset_ ABSL_GUARDED_BY(mu_) = 0;
  mutable std::string window_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileReader>> OpenS3Object(std::shared_ptr<S3Client> client,
                                                         std::string key) {
  auto reader = std::make_unique<S3Reader>(std::move(client), std::move(key));
  RETURN_IF_ERROR(reader->Open());
  return reader;
}

}  // namespace embank
