// Serves this server's drive to its peers. peer_drive.h is the calling end.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "storage/base/mutex.h"
#include "storage/drive/drive.h"

namespace embank {
namespace peer {
class DriveRequest;
class DriveResponse;
}  // namespace peer

// Thread-safe.
class DriveHost {
 public:
  DriveHost(std::shared_ptr<Drive> drive, uint64_t id, uint32_t boot)
      : drive_(std::move(drive)), id_(id), boot_(boot) {}

  // The drive's own errors are returned in `response`. Unavailable: the request is for another
  // drive, or belongs to an attachment that has ended (see DriveRequest::ATTACH).
  absl::Status Serve(const peer::DriveRequest& request, peer::DriveResponse& response)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Closes the files of a server that has gone.
  void Detach(const std::string& caller) ABSL_LOCKS_EXCLUDED(mu_);

  // The bytes that peers have sent to be appended to journals and to other files, including the
  // other fields of their requests.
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
  const uint32_t boot_;
  std::atomic<uint64_t> journal_bytes_ = 0;
  std::atomic<uint64_t> file_bytes_ = 0;
  Mutex mu_;
  std::map<std::string, std::shared_ptr<Attachment>> attachments_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
