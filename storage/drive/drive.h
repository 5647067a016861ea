// Places that keep files. Everything durable goes through these interfaces.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embank {

// The unit in which a local file can be written without the page cache.
inline constexpr size_t kBlockBytes = 4096;

// A file being written from start to end. One thread may append while another syncs.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  // Adds the parts, in order. Once this returns they survive a crash of the process. After a
  // failure any prefix of them may be in the file, and nothing more may be appended.
  virtual absl::Status Append(std::span<const absl::string_view> parts) = 0;

  // Makes the file's name and everything appended so far survive a loss of power. After a failure,
  // whether they do is unknown for good: a later success says nothing about those bytes.
  virtual absl::Status Sync() = 0;

  // Append and Sync as one call, during which no other thread may sync. It is fastest if the file's
  // length is a multiple of kBlockBytes before and after.
  virtual absl::Status AppendAndSync(std::span<const absl::string_view> parts);

  // Says that each append will soon be synced, and that readers do not mind zeros after the end.
  // Appends may then bypass the page cache, and lengthen the file ahead of time, since a sync that
  // changes no length takes a third as long.
  virtual void ExpectSyncs() {}
};

// A file as it was when it was opened. Thread-safe.
class FileReader {
 public:
  virtual ~FileReader() = default;

  virtual uint64_t size() const = 0;

  // Fills `out` from `offset`. OutOfRange: the file ends before that.
  virtual absl::Status Read(uint64_t offset, std::span<char> out) const = 0;
};

// Passes a whole file to `visit`, a MiB at a time, until that fails.
absl::Status ReadInParts(const FileReader& file,
                         absl::FunctionRef<absl::Status(absl::string_view)> visit);

// Called with the number of bytes that a long job is about to read. It may wait, to limit the rate,
// and returns false to cancel the job.
using Pace = absl::FunctionRef<bool(uint64_t bytes)>;
inline bool Unpaced(uint64_t /*bytes*/) { return true; }

// A local file that will never change again, with the CRC-32C of the bytes that were written to it.
struct FinishedFile {
  std::string path;
  uint32_t checksum = 0;
};

// Whole files, on one drive or spread over several.
// Paths are relative, with '/' between their parts; folders appear as files need them.
// Errors: NotFound for a missing file, ResourceExhausted for a full drive, and Unavailable for an
// I/O error. Thread-safe.
class FileStore {
 public:
  virtual ~FileStore() = default;

  // Where `path` is, for messages.
  virtual std::string Describe(const std::string& path) const = 0;

  virtual absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) = 0;

  // Replaces a file atomically and durably. After a failure it holds the old or the new contents.
  virtual absl::Status Put(const std::string& path, absl::string_view contents) = 0;

  // Makes a file survive a loss of power, whoever wrote it. Reads then yield what the disk holds,
  // and not bytes that an earlier, failed sync has left in memory alone.
  virtual absl::Status Sync(const std::string& path) = 0;

  // The sorted names of the files and folders in `folder`; none if it does not exist.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;

  // Durably removes a file, or a folder with all it holds. A missing one is no error.
  virtual absl::Status Remove(const std::string& path) = 0;

  virtual absl::StatusOr<uint64_t> FreeBytes() = 0;

  // Durably stores a local file, checking the very bytes that are stored against its checksum.
  // DataLoss: the local file is damaged or gone. After any failure `path` may hold part of it.
  virtual absl::Status Upload(const FinishedFile& local, const std::string& path) = 0;

  // The same for a file that is there already, with these contents, and may be damaged. Where the
  // store allows it, a failure leaves the old file as it was.
  virtual absl::Status Reupload(const FinishedFile& local, const std::string& path) = 0;

  // Reads a whole file from the disks. DataLoss: it does not have that CRC-32C, or cannot be read.
  // Cancelled: `pace` said so.
  virtual absl::Status Verify(const std::string& path, uint32_t checksum, Pace pace);

  // Makes a synced local file, which must not be changed, with the contents of `path`.
  virtual absl::Status Download(const std::string& path, const std::string& local_path);

  // Durably gives a file that will never change a second path, with the same name in another
  // folder, and copies nothing. After a failure, which some stores always report, upload it
  // instead.
  virtual absl::Status Link(const std::string& from, const std::string& to);

  // The whole contents of a small file.
  absl::StatusOr<std::string> Get(const std::string& path);
};

// The epoch that a file's name starts with; nullopt for any other name.
std::optional<uint64_t> EpochOf(absl::string_view name);

// The folder of a drive that has the servers' journals.
inline constexpr char kJournalsFolder[] = "journals";

// What follows a file's name while it is a draft.
inline constexpr char kDraftSuffix[] = ".tmp";

// The file system that a drive is on.
struct Filesystem {
  uint64_t device = 0;  // Tells it from the others of its machine. Zero: not known.
  std::string mount_point;
  uint64_t size_bytes = 0;
  uint64_t free_bytes = 0;
};

// One disk, or a place that fails like one.
class Drive : public FileStore {
 public:
  // Starts an empty file, replacing any of that name.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) = 0;

  // The same in place of the file `former`, which is gone afterwards. Its bytes may stay until they
  // are written over, which is faster than taking new blocks and freeing the old ones.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Recycle(const std::string& former,
                                                              const std::string& path);

  // Starts a file that replaces any of that name atomically at its one Sync. If it never gets
  // there, it may leave a draft behind.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) = 0;

  absl::Status Upload(const FinishedFile& local, const std::string& path) override;
  absl::Status Reupload(const FinishedFile& local, const std::string& path) override;

  // For a drive whose folder is missing, this is where the folder would be made.
  virtual absl::StatusOr<Filesystem> FindFilesystem() { return Filesystem(); }

  // Durably shuts out the writers of earlier epochs: from now on, Create and appends are Aborted
  // for each file in `folder` whose EpochOf is lower. Aborted: the folder has a higher fence.
  // Only the drives of a cluster can do this.
  virtual absl::Status Fence(const std::string& folder, uint64_t epoch);

  // Keeps other processes away from the disk that is in this place now, until Unlock. NotFound:
  // there is none, and `create` is false. AlreadyExists: another process has it.
  virtual absl::Status Lock(bool /*create*/) { return absl::OkStatus(); }
  // NotFound: the disk that was locked is no longer in this place.
  virtual absl::Status CheckLock() { return absl::OkStatus(); }
  virtual void Unlock() {}
};

}  // namespace embank
