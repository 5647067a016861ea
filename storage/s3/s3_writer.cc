#include "storage/s3/s3_writer.h"

#include "storage/base/bytes.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/s3/s3_xml.h"

namespace embank {
namespace {

constexpr size_t kFirstPartBytes = 8 * kMiB;
constexpr size_t kPartsPerDoubling = 2'000;
constexpr size_t kMaxParts = 10'000;

class S3Writer final : public FileWriter {
 public:
  S3Writer(std::shared_ptr<S3Client> client, std::string key)
      : client_(std::move(client)), key_(std::move(key)), name_(client_->Describe(key_)) {}

  // Parts are billed until their upload is completed or aborted.
  ~S3Writer() override {
    if (upload_id_.empty() || ended_) return;
    Send("DELETE", {{"uploadId", upload_id_}}, "").IgnoreError();
  }

  absl::Status Append(std::span<const absl::string_view> parts) override {
    const MutexLock lock(&mu_);
    if (ended_) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot append to ", name_, ": in S3 a sync ends a file; create another"));
    }
    if (status_.ok()) status_ = Buffer(parts);
    return status_;
  }

  absl::Status Sync() override {
    const MutexLock lock(&mu_);
    if (status_.ok() && !ended_) {
      status_ = Finish();
      ended_ = status_.ok();
      std::string().swap(buffer_);
    }
    return status_;
  }

 private:
  absl::StatusOr<S3Reply> Send(const char* method, std::map<std::string, std::string> query,
                               absl::string_view body) const {
    return client_->Send({.method = method, .key = key_, .query = std::move(query), .body = body},
                         "write " + name_);
  }

  absl::Status Buffer(std::span<const absl::string_view> parts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    for (absl::string_view rest : parts) {
      while (!rest.empty()) {
        const size_t part_bytes = kFirstPartBytes << etags_.size() / kPartsPerDoubling;
        if (buffer_.size() == part_bytes) {
          RETURN_IF_ERROR(SendPart());
          continue;
        }
        const absl::string_view taken = rest.substr(0, part_bytes - buffer_.size());
        // Left to grow by doubling, the buffer could reach twice the size of a part.
        if (buffer_.size() + taken.size() > kMiB) buffer_.reserve(part_bytes);
        buffer_.append(taken.data(), taken.size());
        rest.remove_prefix(taken.size());
      }
    }
    return absl::OkStatus();
  }

  absl::Status SendPart() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (etags_.size() == kMaxParts) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot write ", name_, ": a file in S3 holds at most 484 GiB; split it"));
    }
    if (upload_id_.empty()) {
      ASSIGN_OR_RETURN(const S3Reply started, Send("POST", {{"uploads", ""}}, ""));
      upload_id_ = XmlText(started.body, "/InitiateMultipartUploadResult/UploadId");
      if (upload_id_.empty()) return Lacks("an upload's id");
    }
    const std::string number = absl::StrCat(etags_.size() + 1);
    const auto reply = Send("PUT", {{"partNumber", number}, {"uploadId", upload_id_}}, buffer_);
    RETURN_IF_ERROR(reply.status());
    etags_.push_back(reply->Header("etag"));
    buffer_.clear();
    return etags_.back().empty() ? Lacks("a part's ETag") : absl::OkStatus();
  }

  absl::Status Finish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (upload_id_.empty()) return Send("PUT", {}, buffer_).status();
    RETURN_IF_ERROR(SendPart());
    return Send("POST", {{"uploadId", upload_id_}}, CompleteUploadXml(etags_)).status();
  }

  absl::Status Lacks(absl::string_view what) const {
    return absl::UnavailableError(absl::StrCat("cannot write ", name_, ": the answer lacks ", what,
                                               "; check that the server speaks S3"));
  }

  const std::shared_ptr<S3Client> client_;
  const std::string key_;
  const std::string name_;

  Mutex mu_;
  absl::Status status_ ABSL_GUARDED_BY(mu_);
  bool ended_ ABSL_GUARDED_BY(mu_) = false;
  std::string buffer_ ABSL_GUARDED_BY(mu_);
  std::string upload_id_ ABSL_GUARDED_BY(mu_);  // Empty while the file fits in one part.
  std::vector<std::string> etags_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

std::unique_ptr<FileWriter> NewS3Writer(std::shared_ptr<S3Client> client, std::string key) {
  return std::make_unique<S3Writer>(std::move(client), std::move(key));
}

}  // namespace embank
