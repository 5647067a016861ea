#include "storage/folder_drive.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "storage/local_file.h"
#include "storage/status.h"

namespace embank {
namespace {

class FolderDrive final : public Drive {
 public:
  explicit FolderDrive(std::string root) : root_(std::move(root)) {}

  std::string Describe(const std::string& path) const override { return Local(path); }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    RETURN_IF_ERROR(MakeFolder(ParentOf(path)));
    return CreateLocalFile(Local(path));
  }

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    return OpenLocalFile(Local(path));
  }

  absl::Status Put(const std::string& path, absl::string_view contents) override {
    const std::string draft = path + ".tmp";
    const absl::Cleanup remove_draft = [&] { RemoveLocal(Local(draft)).IgnoreError(); };
    ASSIGN_OR_RETURN(const auto file, Create(draft));
    RETURN_IF_ERROR(file->Append({{contents}}));
    RETURN_IF_ERROR(file->Sync());
    if (std::rename(Local(draft).c_str(), Local(path).c_str()) != 0) {
      return FileError("replace", Local(path), errno);
    }
    return SyncLocal(ParentOf(Local(path)));
  }

  absl::Status Sync(const std::string& path) override {
    RETURN_IF_ERROR(SyncName(path));
    ASSIGN_OR_RETURN(const Descriptor fd, Descriptor::Open(Local(path), O_RDONLY));
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    return ListLocalFolder(Local(folder));
  }

  absl::Status Remove(const std::string& path) override {
    {
      const absl::MutexLock lock(&mu_);
      std::erase_if(durable_folders_,
                    [&](const std::string& folder) { return absl::StartsWith(folder, path); });
    }
    RETURN_IF_ERROR(RemoveLocal(Local(path)));
    const absl::Status synced = SyncLocal(ParentOf(Local(path)));
    return absl::IsNotFound(synced) ? absl::OkStatus() : synced;
  }

  absl::StatusOr<uint64_t> FreeBytes() override {
    struct statvfs facts = {};
    if (statvfs(root_.c_str(), &facts) != 0) return FileError("examine", root_, errno);
    return facts.f_bavail * facts.f_frsize;
  }

  absl::Status Upload(const std::string& local_path, const std::string& path) override {
    RETURN_IF_ERROR(MakeFolder(ParentOf(path)));
    if (link(local_path.c_str(), Local(path).c_str()) == 0) return SyncName(path);
    return Drive::Upload(local_path, path);
  }

  absl::Status Download(const std::string& path, const std::string& local_path) override {
    if (link(Local(path).c_str(), local_path.c_str()) == 0) return absl::OkStatus();
    return Drive::Download(path, local_path);
  }

 private:
  std::string Local(const std::string& path) const {
    return path.empty() ? root_ : absl::StrCat(root_, "/", path);
  }

  absl::Status SyncName(const std::string& path) const {
    RETURN_IF_ERROR(SyncLocal(Local(path)));
    return SyncLocal(ParentOf(Local(path)));
  }

  // A folder that exists may not be durable yet, so each is synced once, however it came to be.
  absl::Status MakeFolder(const std::string& folder) ABSL_LOCKS_EXCLUDED(mu_) {
    {
      const absl::MutexLock lock(&mu_);
      if (durable_folders_.contains(folder)) return absl::OkStatus();
    }
    const bool is_root = folder == ".";
    if (!is_root) RETURN_IF_ERROR(MakeFolder(ParentOf(folder)));
    const std::string local = is_root ? root_ : Local(folder);
    RETURN_IF_ERROR(MakeLocalFolder(local));
    RETURN_IF_ERROR(SyncLocal(local + "/.."));
    const absl::MutexLock lock(&mu_);
    durable_folders_.insert(folder);
    return absl::OkStatus();
  }

  const std::string root_;
  absl::Mutex mu_;
  std::set<std::string> durable_folders_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

std::unique_ptr<Drive> NewFolderDrive(std::string root) {
  return std::make_unique<FolderDrive>(std::move(root));
}

}  // namespace embank
