#include "src/cluster/peer/drive_host.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "embank/peer/peer.pb.h"
#include "storage/base/bytes.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using peer::DriveRequest;

// OPEN returns this many bytes of the file at once. That covers the header of any piece, and a
// whole piece of a small manifest.
constexpr uint64_t kFirstBytes = 8 * kKiB;
constexpr uint64_t kMostBytesPerRead = 4 * kMiB;

// Peers reach only the journals, and the folders of namespaces, which are named by their uid.
absl::Status CheckPath(const std::string& path) {
  const std::vector<absl::string_view> parts = absl::StrSplit(path, '/');
  const auto is_plain = [](absl::string_view part) {
    return !part.empty() && part[0] != '.' && part.find('\0') == absl::string_view::npos;
  };
  if (std::ranges::all_of(parts, is_plain) &&
      (parts[0] == kJournalsFolder || std::ranges::all_of(parts[0], absl::ascii_isxdigit)))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "'", absl::CHexEscape(path), "' is no path within the folder of a namespace or a journal"));
}

}  // namespace

// One calling server's open files, and the token that its requests must carry.
struct DriveHost::Attachment {
  struct File {
    std::shared_ptr<FileWriter> writer;
    std::shared_ptr<FileReader> reader;
    bool is_journal = false;
  };

  uint64_t Keep(File file) {
    const MutexLock lock(&files_mu);
    files[++last_handle] = std::move(file);
    return last_handle;
  }

  // Waits for the running calls, closes all files, and makes `next` the valid token.
  void Reset(uint64_t next) {
    const MutexLock lock(&mu);
    const MutexLock files_lock(&files_mu);
    token = next;
    files.clear();
  }

  Mutex mu;  // Each call holds this in shared mode while it runs.
  uint64_t token ABSL_GUARDED_BY(mu) = 0;
  Mutex files_mu ABSL_ACQUIRED_AFTER(mu);
  uint64_t last_handle ABSL_GUARDED_BY(files_mu) = 0;
  std::map<uint64_t, File> files ABSL_GUARDED_BY(files_mu);
};

std::shared_ptr<DriveHost::Attachment> DriveHost::AttachmentOf(const std::string& caller) {
  const MutexLock lock(&mu_);
  std::shared_ptr<Attachment>& attachment = attachments_[caller];
  if (!attachment) attachment = std::make_shared<Attachment>();
  return attachment;
}

void DriveHost::Detach(const std::string& caller) { AttachmentOf(caller)->Reset(0); }

absl::Status DriveHost::Serve(const DriveRequest& request, peer::DriveResponse& response) {
  if (request.drive() != id_ || request.attachment() == 0)
    return absl::UnavailableError("it has another drive now");
  // The caller would misjudge which unsynced bytes the drive may have lost.
  if (request.has_boot() && request.boot() != boot_)
    return absl::UnavailableError("its machine has just restarted");
  const std::shared_ptr<Attachment> attachment = AttachmentOf(request.caller());
  if (request.method() == DriveRequest::ATTACH) {
    attachment->Reset(request.attachment());
    return absl::OkStatus();
  }
  const ReaderMutexLock lock(&attachment->mu);
  if (attachment->token != request.attachment())
    return absl::UnavailableError("it has closed the caller's files");
  const absl::Status outcome = request.handle() != 0 ? OnFile(request, *attachment, response)
                                                     : OnPath(request, *attachment, response);
  response.set_code(static_cast<int>(outcome.code()));
  response.set_message(std::string(outcome.message()));
  return absl::OkStatus();
}

absl::Status DriveHost::OnPath(const DriveRequest& request, Attachment& attachment,
                               peer::DriveResponse& response) {
  const std::string& path = request.path();
  const bool on_root = request.method() == DriveRequest::FREE_BYTES ||
                       request.method() == DriveRequest::DISK ||
                       (request.method() == DriveRequest::LIST && path.empty());
  if (!on_root) RETURN_IF_ERROR(CheckPath(path));
  switch (request.method()) {
    case DriveRequest::CREATE:
    case DriveRequest::DRAFT: {
      const bool is_journal = request.method() == DriveRequest::CREATE;
      ASSIGN_OR_RETURN(auto writer, is_journal ? drive_->Create(path) : drive_->Draft(path));
      response.set_handle(attachment.Keep({.writer = std::move(writer), .is_journal = is_journal}));
      return absl::OkStatus();
    }
    case DriveRequest::OPEN: {
      ASSIGN_OR_RETURN(auto reader, drive_->Open(path));
      response.set_number(reader->size());
      RETURN_IF_ERROR(reader->Read(
          0,
          ResizeToNumbers<char>(*response.mutable_data(), std::min(reader->size(), kFirstBytes))));
      if (reader->size() > kFirstBytes)
        response.set_handle(attachment.Keep({.reader = std::move(reader)}));
      return absl::OkStatus();
    }
    case DriveRequest::LIST: {
      ASSIGN_OR_RETURN(const std::vector<std::string> names, drive_->List(path));
      response.mutable_names()->Assign(names.begin(), names.end());
      return absl::OkStatus();
    }
    case DriveRequest::FREE_BYTES: {
      ASSIGN_OR_RETURN(const uint64_t free, drive_->FreeBytes());
      response.set_number(free);
      return absl::OkStatus();
    }
    case DriveRequest::DISK: {
      ASSIGN_OR_RETURN(const Filesystem filesystem, drive_->FindFilesystem());
      response.set_number(filesystem.device);
      return absl::OkStatus();
    }
    case DriveRequest::SYNC:
      return drive_->Sync(path);
    case DriveRequest::REMOVE:
      return drive_->Remove(path);
    case DriveRequest::LINK:
      RETURN_IF_ERROR(CheckPath(request.data()));
      return drive_->Link(path, request.data());
    case DriveRequest::FENCE:
      return drive_->Fence(path, request.number());
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("method ", request.method(), " takes no path"));
  }
}

absl::Status DriveHost::OnFile(const DriveRequest& request, Attachment& attachment,
                               peer::DriveResponse& response) {
  Attachment::File file;
  {
    const MutexLock lock(&attachment.files_mu);
    const auto found = attachment.files.find(request.handle());
    if (found == attachment.files.end()) return absl::UnavailableError("the file is closed");
    file = found->second;
    if (request.method() == DriveRequest::CLOSE) attachment.files.erase(found);
  }
  if (request.method() == DriveRequest::CLOSE) return absl::OkStatus();
  if (request.method() == DriveRequest::SYNC_FILE && file.writer) return file.writer->Sync();
  const bool syncs = request.method() == DriveRequest::APPEND_AND_SYNC;
  if ((request.method() == DriveRequest::APPEND || syncs) && file.writer) {
    (file.is_journal ? journal_bytes_ : file_bytes_) += request.ByteSizeLong();
    return syncs ? file.writer->AppendAndSync({{request.data()}})
                 : file.writer->Append({{request.data()}});
  }
  if (request.method() == DriveRequest::READ && file.reader &&
      request.count() <= kMostBytesPerRead) {
    return file.reader->Read(request.number(),
                             ResizeToNumbers<char>(*response.mutable_data(), request.count()));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("method ", request.method(), " does not fit the file"));
}

}  // namespace embank
