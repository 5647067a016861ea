#include "src/cluster/peer/peer_drive.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.pb.h"
#include "src/store/namespace.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

using peer::DriveRequest;
using peer::DriveResponse;

constexpr absl::Duration kDriveCallTimeout = absl::Seconds(60);
constexpr absl::Duration kAttachTimeout = absl::Seconds(2);
constexpr size_t kBytesPerCall = 4 * kMiB;
constexpr size_t kReadAheadBytes = 512 * kKiB;

DriveRequest RequestFor(DriveRequest::Method method, const std::string& path = "") {
  DriveRequest request;
  request.set_method(method);
  request.set_path(path);
  return request;
}

// Sends the requests of one PeerDrive and of its open files, and keeps their attachment.
class Caller {
 public:
  Caller(std::shared_ptr<const PeerLinks> links, std::string name, uint64_t id, std::string caller)
      : links_(std::move(links)), name_(std::move(name)), id_(id), caller_(std::move(caller)) {}

  const std::string& name() const { return name_; }

  // A request without an attachment is given the current one.
  absl::StatusOr<DriveResponse> Call(DriveRequest& request) {
    if (request.attachment() == 0) {
      ASSIGN_OR_RETURN(const uint64_t attachment, Attach());
      request.set_attachment(attachment);
    } else if (request.attachment() != attachment_) {
      return MarkUnreachable(absl::UnavailableError(
          absl::StrFormat("server %s has closed the file, as a call to it failed", name_)));
    }
    DriveResponse response;
    if (absl::Status sent = Send(request, response, kDriveCallTimeout); !sent.ok()) {
      uint64_t failed = request.attachment();
      attachment_.compare_exchange_strong(failed, 0);
      return sent;
    }
    if (response.code() == 0) return response;
    return absl::Status(static_cast<absl::StatusCode>(response.code()),
                        absl::StrFormat("server %s: %s", name_, response.message()));
  }

 private:
  absl::StatusOr<uint64_t> Attach() {
    if (const uint64_t present = attachment_; present != 0) return present;
    const uint64_t attempts = attempts_;
    const MutexLock lock(&mu_);
    if (const uint64_t present = attachment_; present != 0) return present;
    // Threads that waited for the lock during a failed attempt return its error instead of
    // retrying.
    if (attempts != attempts_) RETURN_IF_ERROR(last_attempt_);
    DriveRequest request = RequestFor(DriveRequest::ATTACH);
    request.set_attachment(NewUid());
    DriveResponse response;
    last_attempt_ = Send(request, response, kAttachTimeout);
    ++attempts_;
    RETURN_IF_ERROR(last_attempt_);
    return attachment_ = request.attachment();
  }

  absl::Status Send(DriveRequest& request, DriveResponse& response, absl::Duration timeout) const {
    const auto [target, link] = links_->Find(name_);
    if (!link)
      return MarkUnreachable(absl::UnavailableError(absl::StrFormat("server %s is down", name_)));
    request.set_drive(id_);
    request.set_boot(target.boot);
    request.set_caller(caller_);
    return MarkUnreachable(link->Drive(request, response, timeout));
  }

  const std::shared_ptr<const PeerLinks> links_;
  const std::string name_;
  const uint64_t id_;
  const std::string caller_;
  std::atomic<uint64_t> attachment_ = 0;
  std::atomic<uint64_t> attempts_ = 0;
  Mutex mu_;  // Held while attaching.
  absl::Status last_attempt_ ABSL_GUARDED_BY(mu_);
};

// A file that is open on the host.
class Handle {
 public:
  Handle(std::shared_ptr<Caller> caller, uint64_t attachment, uint64_t number)
      : caller_(std::move(caller)), attachment_(attachment), number_(number) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (number_ != 0) Call(RequestFor(DriveRequest::CLOSE)).IgnoreError();
  }

  absl::StatusOr<DriveResponse> Call(DriveRequest request) const {
    request.set_attachment(attachment_);
    request.set_handle(number_);
    return caller_->Call(request);
  }

 private:
  const std::shared_ptr<Caller> caller_;
  const uint64_t attachment_;
  const uint64_t number_;
};

class PeerWriter final : public FileWriter {
 public:
  PeerWriter(std::shared_ptr<Caller> caller, const DriveRequest& request,
             const DriveResponse& opened)
      : handle_(std::move(caller), request.attachment(), opened.handle()) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    return Send(parts, DriveRequest::APPEND);
  }
  absl::Status AppendAndSync(std::span<const absl::string_view> parts) override {
    return Send(parts, DriveRequest::APPEND_AND_SYNC);
  }
  absl::Status Sync() override {
    return handle_.Call(RequestFor(DriveRequest::SYNC_FILE)).status();
  }

 private:
  // `last` is the method of the last call.
  absl::Status Send(std::span<const absl::string_view> parts, DriveRequest::Method last) {
    DriveRequest request = RequestFor(DriveRequest::APPEND);
    for (absl::string_view part : parts) {
      while (!part.empty()) {
        if (request.data().size() == kBytesPerCall)
          RETURN_IF_ERROR(
              handle_.Call(std::exchange(request, RequestFor(DriveRequest::APPEND))).status());
        const absl::string_view some = part.substr(0, kBytesPerCall - request.data().size());
        request.mutable_data()->append(some.data(), some.size());
        part.remove_prefix(some.size());
      }
    }
    request.set_method(last);
    return handle_.Call(std::move(request)).status();
  }

  const Handle handle_;
};

class PeerReader final : public FileReader {
 public:
  PeerReader(std::shared_ptr<Caller> caller, const DriveRequest& request, DriveResponse opened)
      : handle_(std::move(caller), request.attachment(), opened.handle()),
        size_(opened.number()),
        window_(std::move(*opened.mutable_data())) {}

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    if (offset > size_ || out.size() > size_ - offset) {
      return absl::OutOfRangeError(
          absl::StrFormat("a file of %d bytes has none at %d", size_, offset + out.size() - 1));
    }
    const MutexLock lock(&mu_);
    while (!out.empty()) {
      if (offset < start_ || offset >= start_ + window_.size()) {
        DriveRequest request = RequestFor(DriveRequest::READ);
        request.set_number(offset);
        request.set_count(
            std::min(std::clamp(out.size(), kReadAheadBytes, kBytesPerCall), size_ - offset));
        ASSIGN_OR_RETURN(DriveResponse response, handle_.Call(std::move(request)));
        if (response.data().empty()) return absl::UnavailableError("a read has yielded nothing");
        start_ = offset;
        window_ = std::move(*response.mutable_data());
      }
      const size_t copied = window_.copy(out.data(), out.size(), offset - start_);
      out = out.subspan(copied);
      offset += copied;
    }
    return absl::OkStatus();
  }

 private:
  const Handle handle_;
  const uint64_t size_;
  mutable Mutex mu_;
  mutable uint64_t start_ ABSL_GUARDED_BY(mu_) = 0;
  mutable std::string window_ ABSL_GUARDED_BY(mu_);  // What was read last.
};

class PeerDrive final : public Drive {
 public:
  explicit PeerDrive(std::shared_ptr<Caller> caller) : caller_(std::move(caller)) {}

  std::string Describe(const std::string& path) const override {
    return path.empty() ? caller_->name() : absl::StrCat(path, " on server ", caller_->name());
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    return Start(RequestFor(DriveRequest::CREATE, path));
  }
  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override {
    return Start(RequestFor(DriveRequest::DRAFT, path));
  }

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    DriveRequest request = RequestFor(DriveRequest::OPEN, path);
    ASSIGN_OR_RETURN(DriveResponse opened, caller_->Call(request));
    return std::make_unique<PeerReader>(caller_, request, std::move(opened));
  }

  absl::Status Put(const std::string& path, absl::string_view contents) override {
    ASSIGN_OR_RETURN(const auto file, Draft(path));
    RETURN_IF_ERROR(file->Append({{contents}}));
    return file->Sync();
  }

  absl::Status Sync(const std::string& path) override {
    return Call(RequestFor(DriveRequest::SYNC, path)).status();
  }
  absl::Status Remove(const std::string& path) override {
    return Call(RequestFor(DriveRequest::REMOVE, path)).status();
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    ASSIGN_OR_RETURN(const DriveResponse response, Call(RequestFor(DriveRequest::LIST, folder)));
    return std::vector<std::string>(response.names().begin(), response.names().end());
  }

  absl::StatusOr<uint64_t> FreeBytes() override {
    ASSIGN_OR_RETURN(const DriveResponse response, Call(RequestFor(DriveRequest::FREE_BYTES)));
    return response.number();
  }

  absl::StatusOr<Filesystem> FindFilesystem() override {
    ASSIGN_OR_RETURN(const DriveResponse response, Call(RequestFor(DriveRequest::DISK)));
    return Filesystem{.device = response.number()};
  }

  absl::Status Link(const std::string& from, const std::string& to) override {
    DriveRequest request = RequestFor(DriveRequest::LINK, from);
    request.set_data(to);
    return Call(std::move(request)).status();
  }

  absl::Status Fence(const std::string& folder, uint64_t epoch) override {
    DriveRequest request = RequestFor(DriveRequest::FENCE, folder);
    request.set_number(epoch);
    return Call(std::move(request)).status();
  }

 private:
  absl::StatusOr<DriveResponse> Call(DriveRequest request) { return caller_->Call(request); }

  absl::StatusOr<std::unique_ptr<FileWriter>> Start(DriveRequest request) {
    ASSIGN_OR_RETURN(const DriveResponse opened, caller_->Call(request));
    return std::make_unique<PeerWriter>(caller_, request, opened);
  }

  const std::shared_ptr<Caller> caller_;
};

}  // namespace

std::shared_ptr<Drive> NewPeerDrive(std::shared_ptr<const PeerLinks> links, std::string name,
                                    uint64_t id, std::string caller) {
  return std::make_shared<PeerDrive>(
      std::make_shared<Caller>(std::move(links), std::move(name), id, std::move(caller)));
}

}  // namespace embank
