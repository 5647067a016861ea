// This server's drive, as its peers use it.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "storage/drive/drive.h"

namespace embank {
namespace peer {
class DriveRequest;
class DriveResponse;
}  // namespace peer

// Thread-safe.
class DriveHost {
 public:
  DriveHost(std::shared_ptr<Drive> drive, uint64_t id) : drive_(std::move(drive)), id_(id) {}

  // The drive's own errors are in the response. Unavailable: the call is for another drive, or of
  // an attachment that has ended.
  absl::Status Serve(const peer::DriveRequest& request, peer::DriveResponse& response)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Closes the files of a server that has gone.
  void Detach(const std::string& caller) ABSL_LOCKS_EXCLUDED(mu_);

  // What peers have sent to be appended, with the framing of their calls.
  uint64_t journal_bytes() const { return journal_bytes_; }
  uint64_t file_bytes() const { return file_bytes_; }

 private:
  struct Attachment;

  std::shared_ptr<Attachment> AttachmentOf(const std::string& caller) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status OnPath(const peer::DriveRequest& request, Attachment& attachment,
                      peer::DriveResponse& response);
  absl::Status OnFile(const peer::DriveRequest& request, Attachment& attachment,
                      peer::DriveResponse& response);

  const std::shared_ptr<Drive> drive_;
  const uint64_t id_;
  std::atomic<uint64_t> journal_bytes_ = 0;
  std::atomic<uint64_t> file_bytes_ = 0;
  absl::Mutex mu_;
  std::map<std::string, std::shared_ptr<Attachment>> attachments_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
