#include "src/checkpoint/transfers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_format.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/drive/local_file.h"
#include "storage/base/status.h"

namespace embank {
namespace {

absl::Status CheckFile(int shard, int shards, const std::string& file) {
  if (shard < 0 || shard >= shards) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shard is %d; use a number from 0 to %d", shard, shards - 1));
  }
  return CheckPathName("file", file, kMaxCheckpointNameBytes);
}

}  // namespace

absl::StatusOr<v1::FileChunk> ReadCheckpoint(const Store& store,
                                             const v1::ReadCheckpointRequest& request) {
  const v1::CheckpointRequest& named = request.checkpoint();
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, named.namespace_(), named.generation()));
  ASSIGN_OR_RETURN(const auto record, shelf.Find(named.name(), named.uid()));
  v1::FileChunk chunk;
  if (request.file().empty()) {
    chunk.set_data(record.SerializeAsString());
    return chunk;
  }
  RETURN_IF_ERROR(CheckFile(request.shard(), record.manifests_size(), request.file()));
  const ShardAddress address =
      layout::AddressOf(layout::HomeOf(shelf.space->record(), record), request.shard(), "");
  ASSIGN_OR_RETURN(const auto file, store.storage().files().Open(
                                        absl::StrCat(address.files_folder(), "/", request.file())));
  if (request.offset() >= file->size()) return chunk;
  chunk.mutable_data()->resize(std::min(kFileChunkBytes, file->size() - request.offset()));
  RETURN_IF_ERROR(file->Read(request.offset(), *chunk.mutable_data()));
  return chunk;
}

absl::Status StageCheckpoint(const Store& store, const v1::StageCheckpointRequest& request) {
  RETURN_IF_ERROR(CheckFile(request.shard(), kMaxShards, request.file()));
  RETURN_IF_ERROR(store.CheckSpace(request.data().size()));
  const std::string folder =
      absl::StrCat(StagingFolder(store, request.token()), "/", request.shard());
  const std::string path = absl::StrCat(folder, "/", request.file());
  RETURN_IF_ERROR(MakeLocalFolder(folder));
  ASSIGN_OR_RETURN(const Descriptor fd, Descriptor::Open(path, O_WRONLY | O_CREAT));
  // Bytes are only ever added, so a late repeat cannot touch a file that a restore has linked.
  const auto staged = static_cast<uint64_t>(lseek(fd.get(), 0, SEEK_END));
  if (request.offset() > staged) {
    return absl::FailedPreconditionError(
        "the earlier part of this file is gone, as after a restart of the server; restore again");
  }
  absl::string_view rest = request.data();
  rest.remove_prefix(std::min<uint64_t>(staged - request.offset(), rest.size()));
  for (uint64_t at = staged; !rest.empty();) {
    const ssize_t written = pwrite(fd.get(), rest.data(), rest.size(), static_cast<off_t>(at));
    if (written < 0) return FileError("write", path, errno);
    rest.remove_prefix(written);
    at += written;
  }
  sync_file_range(fd.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  return absl::OkStatus();
}

std::string StagingFolder(const Store& store, uint64_t token) {
  return absl::StrFormat("%s/%s/%016x", store.options().work_folder, layout::kStagingFolder, token);
}

}  // namespace embank
