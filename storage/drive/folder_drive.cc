#include "storage/drive/folder_drive.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/filesystem.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

class DraftWriter final : public FileWriter {
 public:
  DraftWriter(std::unique_ptr<FileWriter> draft, std::string path)
      : draft_(std::move(draft)), path_(std::move(path)) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    return draft_->Append(parts);
  }

  absl::Status Sync() override {
    RETURN_IF_ERROR(draft_->Sync());
    if (std::rename((path_ + kDraftSuffix).c_str(), path_.c_str()) != 0) {
      return FileError("replace", path_, errno);
    }
    return SyncLocal(ParentOf(path_));
  }

 private:
  const std::unique_ptr<FileWriter> draft_;
  const std::string path_;
};

class FolderDrive final : public Drive {
 public:
  explicit FolderDrive(std::string root) : root_(std::move(root)) {}

  std::string Describe(const std::string& path) const override { return Local(path); }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    RETURN_IF_ERROR(MakeRoomFor(path));
    return CreateLocalFile(Local(path));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Recycle(const std::string& former,
                                                      const std::string& path) override {
    RETURN_IF_ERROR(MakeRoomFor(path));
    if (std::rename(Local(former).c_str(), Local(path).c_str()) != 0)
      return Drive::Recycle(former, path);
    return OverwriteLocalFile(Local(path));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override {
    RETURN_IF_ERROR(MakeRoomFor(path));
    ASSIGN_OR_RETURN(auto draft, CreateUncachedFile(Local(path) + kDraftSuffix));
    return std::make_unique<DraftWriter>(std::move(draft), Local(path));
  }

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    return OpenLocalFileForOnePass(Local(path));
  }

  absl::Status Put(const std::string& path, absl::string_view contents) override {
    ASSIGN_OR_RETURN(const auto file, Draft(path));
    const absl::Cleanup remove_draft = [&] {
      RemoveLocal(Local(path) + kDraftSuffix).IgnoreError();
    };
    RETURN_IF_ERROR(file->Append({{contents}}));
    return file->Sync();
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
    RETURN_IF_ERROR(CheckLock());
    {
      const MutexLock lock(&mu_);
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

  absl::StatusOr<Filesystem> FindFilesystem() override { return FilesystemOf(root_); }

  absl::Status Upload(const FinishedFile& local, const std::string& path) override {
    RETURN_IF_ERROR(MakeRoomFor(path));
    if (link(local.path.c_str(), Local(path).c_str()) != 0) return Drive::Upload(local, path);
    RETURN_IF_ERROR(SyncName(path));
    return VerifyOnDisk(local, Unpaced);
  }

  absl::Status Verify(const std::string& path, uint32_t checksum, Pace pace) override {
    return VerifyOnDisk({Local(path), checksum}, pace);
  }

  absl::Status Download(const std::string& path, const std::string& local_path) override {
    if (link(Local(path).c_str(), local_path.c_str()) == 0) return SyncLocal(local_path);
    return Drive::Download(path, local_path);
  }

  absl::Status Link(const std::string& from, const std::string& to) override {
    RETURN_IF_ERROR(MakeRoomFor(to));
    if (link(Local(from).c_str(), Local(to).c_str()) == 0) return SyncName(to);
    return FileError("link", Local(from), errno);
  }

  absl::Status Lock(bool create) override {
    Unlock();
    if (create) RETURN_IF_ERROR(MakeLocalFolder(root_));
    ASSIGN_OR_RETURN(Descriptor folder, Descriptor::LockFolder(root_));
    const MutexLock lock(&mu_);
    lock_ = std::make_shared<Descriptor>(std::move(folder));
    durable_folders_.clear();
    return absl::OkStatus();
  }

  absl::Status CheckLock() override {
    std::shared_ptr<const Descriptor> held;
    {
      const MutexLock lock(&mu_);
      held = lock_;
    }
    return held ? held->CheckIsAt(root_) : absl::OkStatus();
  }

  void Unlock() override {
    const MutexLock lock(&mu_);
    lock_.reset();
  }

 private:
  std::string Local(const std::string& path) const {
    return path.empty() ? root_ : absl::StrCat(root_, "/", path);
  }

  absl::Status SyncName(const std::string& path) const {
    RETURN_IF_ERROR(SyncLocal(Local(path)));
    return SyncLocal(ParentOf(Local(path)));
  }

  absl::Status MakeRoomFor(const std::string& path) {
    RETURN_IF_ERROR(CheckLock());
    return MakeFolder(ParentOf(path));
  }

  // A folder that exists may not be durable yet, so each is synced once, however it came to be.
  absl::Status MakeFolder(const std::string& folder) ABSL_LOCKS_EXCLUDED(mu_) {
    const bool is_root = folder == ".";
    const std::string local = is_root ? root_ : Local(folder);
    if (std::error_code ignored; std::filesystem::is_directory(local, ignored)) {
      const MutexLock lock(&mu_);
      if (durable_folders_.contains(folder)) return absl::OkStatus();
    }
    if (!is_root) RETURN_IF_ERROR(MakeFolder(ParentOf(folder)));
    RETURN_IF_ERROR(MakeLocalFolder(local));
    RETURN_IF_ERROR(SyncLocal(local + "/.."));
    const MutexLock lock(&mu_);
    durable_folders_.insert(folder);
    return absl::OkStatus();
  }

  const std::string root_;
  Mutex mu_;
  std::shared_ptr<const Descriptor> lock_ ABSL_GUARDED_BY(mu_);
  std::set<std::string> durable_folders_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

std::unique_ptr<Drive> NewFolderDrive(std::string root) {
  return std::make_unique<FolderDrive>(std::move(root));
}

}  // namespace embank
