#include "src/checkpoint/transfers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

constexpr absl::Duration kStagedFilesLifetime = absl::Hours(6);
constexpr absl::Duration kStagedFilesPause = absl::Minutes(1);

absl::Status CheckFile(int shard, int shards, const std::string& file) {
  if (shard < 0 || shard >= shards) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shard is %d; use a number from 0 to %d", shard, shards - 1));
  }
  return CheckPathName("file", file, kMaxCheckpointNameBytes);
}

absl::Status MakeStagingFolder(const std::string& folder) {
  RETURN_IF_ERROR(MakeLocalFolder(ParentOf(folder)));
  std::error_code error;
  if (std::filesystem::create_directory(folder, error)) {
    RunInBackground([folder] {
      while (!RemoveIfUnusedSince(folder, Now() - kStagedFilesLifetime)) Sleep(kStagedFilesPause);
    });
  }
  return error ? FileError("create the folder", folder, error.value()) : absl::OkStatus();
}

absl::Status StagePart(const std::string& staging_folder, const v1::StageCheckpointRequest& part) {
  const std::string path = absl::StrCat(staging_folder, "/", part.shard(), "/", part.file());
  if (part.offset() == 0) {
    RETURN_IF_ERROR(MakeStagingFolder(staging_folder));
    RETURN_IF_ERROR(MakeLocalFolder(ParentOf(path)));
  }
  const auto fd = Descriptor::Open(path, part.offset() == 0 ? O_WRONLY | O_CREAT : O_WRONLY);
  if (!absl::IsNotFound(fd.status())) RETURN_IF_ERROR(fd.status());
  // A staged file is only appended to, so a delayed retry cannot change a file that a restore has
  // already linked into a shard.
  const uint64_t staged = fd.ok() ? lseek(fd->get(), 0, SEEK_END) : 0;
  if (!fd.ok() || part.offset() > staged) {
    return absl::FailedPreconditionError(
        "the earlier part of this file is gone, as after a restart of the server; restore again");
  }
  futimens(fd->get(), nullptr);  // Asking for a file is a use of it too.
  absl::string_view rest = part.data();
  rest.remove_prefix(std::min<uint64_t>(staged - part.offset(), rest.size()));
  for (uint64_t at = staged; !rest.empty();) {
    const ssize_t written = pwrite(fd->get(), rest.data(), rest.size(), static_cast<off_t>(at));
    if (written < 0) return FileError("write", path, errno);
    rest.remove_prefix(written);
    at += written;
  }
  sync_file_range(fd->get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::FileChunk> ReadCheckpoint(const Store& store,
                                             const v1::ReadCheckpointRequest& request) {
  const v1::CheckpointRequest& named = request.checkpoint();
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, named.namespace_(), named.generation()));
  ASSIGN_OR_RETURN(const auto record, saved.Find(named.name(), named.uid()));
  v1::FileChunk chunk;
  if (request.file().empty()) {
    chunk.set_data(record.SerializeAsString());
    return chunk;
  }
  RETURN_IF_ERROR(CheckFile(request.shard(), layout::ManifestCount(record), request.file()));
  const std::string folder = layout::ManifestFolder(saved.space->record(), record, request.shard());
  ASSIGN_OR_RETURN(const auto file,
                   store.storage().files().Open(absl::StrCat(folder, "/", request.file())));
  if (request.offset() >= file->size()) return chunk;
  chunk.mutable_data()->resize(std::min(kFileChunkBytes, file->size() - request.offset()));
  RETURN_IF_ERROR(file->Read(request.offset(), *chunk.mutable_data()));
  return chunk;
}

absl::Status StageCheckpoint(const Store& store, const v1::StageCheckpointRequest& request) {
  RETURN_IF_ERROR(CheckFile(request.shard(), kMaxShards + 1, request.file()));
  const std::string folder = StagingFolder(store, request.token());
  absl::Status staged;
  if (!request.data().empty()) staged = store.CheckSpace(request.data().size());
  if (staged.ok()) staged = StagePart(folder, request);
  // Files that fill the disk would keep the server from taking updates.
  if (absl::IsResourceExhausted(staged)) RemoveLocal(folder).IgnoreError();
  return staged;
}

bool RemoveIfUnusedSince(const std::string& staging_folder, absl::Time time) {
  const auto is_used = [&](const std::filesystem::path& path) {
    struct stat facts = {};
    return stat(path.c_str(), &facts) == 0 && absl::TimeFromTimespec(facts.st_ctim) >= time;
  };
  if (is_used(staging_folder)) return false;
  std::error_code error;
  std::filesystem::recursive_directory_iterator entry(staging_folder, error);
  if (error) return error == std::errc::no_such_file_or_directory;
  for (; entry != end(entry); entry.increment(error)) {
    if (is_used(entry->path())) return false;
  }
  if (error || !RemoveLocal(staging_folder).ok()) return false;
  LogInfo(
      absl::StrCat("removed ", staging_folder, ", the files of a restore that was not resumed"));
  return true;
}

uint64_t StagingKey(uint64_t token) {
  const uint64_t upper_half = token >> 32 << 32;
  return upper_half != 0 ? upper_half : token;
}

std::string StagingFolder(const Store& store, uint64_t token) {
  return absl::StrFormat("%s/%s/%016x", store.options().work_folder, layout::kStagingFolder,
                         StagingKey(token));
}

}  // namespace embank
