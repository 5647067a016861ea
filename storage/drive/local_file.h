// Files and folders of this machine, with errors as Drive defines them.

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "storage/drive/drive.h"

namespace embank {

// Owns a file descriptor.
class Descriptor {
 public:
  static absl::StatusOr<Descriptor> Open(const std::string& path, int flags);

  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  // Opens a folder and keeps other processes from locking it. AlreadyExists: one of them has.
  static absl::StatusOr<Descriptor> LockFolder(const std::string& path);

  int get() const { return fd_; }

  // NotFound: what was opened is no longer at `path`.
  absl::Status CheckIsAt(const std::string& path) const;

 private:
  explicit Descriptor(int fd) : fd_(fd) {}

  int fd_;
};

// "cannot <action> <path>: <reason>", with the code that suits `error_number`.
absl::Status FileError(absl::string_view action, absl::string_view path, int error_number);

// Starts a new file. Other hard links to a file of that name keep their contents.
absl::StatusOr<std::unique_ptr<FileWriter>> CreateLocalFile(const std::string& path);

// The same for a file that will be synced once, at its end. The disk starts on each part as soon
// as it is appended, so that little is left to wait for.
absl::StatusOr<std::unique_ptr<FileWriter>> CreateBulkFile(const std::string& path);

// The same for a file that will not be read soon, and so bypasses the page cache. Its end is
// written only by the sync, which must come after the last append.
absl::StatusOr<std::unique_ptr<FileWriter>> CreateUncachedFile(const std::string& path);

// Writes over a file from its start. One that has other hard links, or that an earlier writer may
// still truncate, is replaced instead.
absl::StatusOr<std::unique_ptr<FileWriter>> OverwriteLocalFile(const std::string& path);

// For a pass over a file that has reached `offset`. Frees the page cache of what it has left
// behind, so that the pass takes the same few pages again and pushes no other file out.
void DropPagesBehind(const Descriptor& file, uint64_t offset);

absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFile(const std::string& path);

// The same for a file whose large reads are parts of such a pass. Its pages stay if it has another
// hard link, under which it may be in use.
absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFileForOnePass(const std::string& path);

// The same for one thread that reads a synced file in order. The bytes come from the disk, and the
// page cache stays as it is if the file system has O_DIRECT.
absl::StatusOr<std::unique_ptr<FileReader>> OpenLocalFileOnDisk(const std::string& path);

// Syncs a file's contents or a folder's entries.
absl::Status SyncLocal(const std::string& path);

// Durably creates a folder and those above it.
absl::Status MakeLocalFolder(const std::string& path);

// The sorted names in a folder; none if it does not exist.
absl::StatusOr<std::vector<std::string>> ListLocalFolder(const std::string& path);

// Removes a file or a whole folder, if it exists.
absl::Status RemoveLocal(const std::string& path);

std::string ParentOf(const std::string& path);

}  // namespace embank
