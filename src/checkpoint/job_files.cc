#include "src/checkpoint/job_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "embank/stored/shard.pb.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/backoff.h"
#include "storage/base/checksum.h"
#include "storage/base/clock.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A file that has arrived whole has a manifest with this suffix, until the checkpoint has its own.
constexpr absl::string_view kWholeFileSuffix = ".file";
constexpr absl::string_view kPartSuffix = ".part";
constexpr absl::Duration kDefaultFilePatience = absl::Seconds(60);

// It has the form of a table file's identity.
std::string NewIdentity() {
  return absl::StrFormat("%016x%016x%016x", RandomBits(), RandomBits(), RandomBits());
}

absl::Status CheckJobFileName(const std::string& name) {
  return CheckPathName("checkpoint's file", name, kMaxCheckpointNameBytes);
}

absl::StatusOr<stored::SnapshotManifest> ManifestOfFile(const v1::PutJobFileRequest& request) {
  RETURN_IF_ERROR(CheckJobFileName(request.name()));
  if (request.parts().empty() || !request.data().empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "file '%s' ends with data or without parts; send its bytes first, an empty part at least",
        request.name()));
  }
  stored::SnapshotManifest manifest;
  for (const v1::JobFilePart& part : request.parts()) {
    RETURN_IF_ERROR(CheckPathName("part", part.identity(), kMaxCheckpointNameBytes / 2));
    SnapshotFile& file = *manifest.add_files();
    file.set_local_name(request.name());
    file.set_stored_name(absl::StrCat(part.identity(), kPartSuffix));
    file.set_identity(part.identity());
    file.set_bytes(part.bytes());
    file.set_checksum(part.checksum());
    file.set_verified(true);
    file.set_is_job_part(true);
  }
  return manifest;
}

// The folder of one checkpoint's job files, while they arrive.
class ArrivingFiles {
 public:
  ArrivingFiles(FileStore& files, const std::string& path,
                const v1::CreateCheckpointRequest& request)
      : files_(files), path_(path), folder_(files, path), request_(request) {}

  // Returns whether anything has arrived since the last call.
  absl::StatusOr<bool> Look() {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(path_));
    const size_t before = names_.size();
    for (const std::string& name : names) {
      if (!names_.contains(name) && absl::EndsWith(name, kWholeFileSuffix)) {
        // One that cannot be read is still being written.
        absl::StatusOr<stored::SnapshotManifest> manifest = folder_.Read(name);
        if (!manifest.ok() || manifest->files().empty()) continue;
        const std::string& file = manifest->files(0).local_name();
        if (std::ranges::count(request_.files(), file) > 0) whole_.try_emplace(file, *manifest);
      }
      names_.insert(name);
    }
    return names_.size() > before;
  }

  std::vector<std::string> Missing() const {
    std::vector<std::string> missing;
    std::ranges::copy_if(request_.files(), std::back_inserter(missing),
                         [&](const std::string& name) { return !whole_.contains(name); });
    return missing;
  }

  absl::Status Finish(stored::CheckpointRecord& checkpoint) {
    RETURN_IF_ERROR(Look().status());
    stored::SnapshotManifest all;
    v1::CheckpointInfo& info = *checkpoint.mutable_info();
    for (const std::string& name : request_.files()) {
      for (const SnapshotFile& part : whole_.at(name).files()) {
        if (names_.erase(part.stored_name()) == 0) {
          return absl::UnavailableError(absl::StrFormat(
              "a part of file '%s' was sent to an earlier attempt; try again", name));
        }
        *all.add_files() = part;
        (*info.mutable_files())[name] += part.bytes();
        info.set_bytes(info.bytes() + part.bytes());
      }
    }
    RETURN_IF_ERROR(folder_.Write(checkpoint.job_folder(), all));
    // What a failure leaves goes with the checkpoint.
    for (const std::string& name : names_) files_.Remove(folder_.PathOf(name)).IgnoreError();
    return absl::OkStatus();
  }

 private:
  FileStore& files_;
  const std::string path_;
  const SnapshotFolder folder_;
  const v1::CreateCheckpointRequest& request_;
  std::set<std::string> names_;
  std::map<std::string, stored::SnapshotManifest> whole_;  // By the job's name for the file.
};

}  // namespace

std::string NewJobFolder() { return layout::Folder(NewUid()); }

absl::Status CheckJobFiles(const v1::CreateCheckpointRequest& request) {
  if (request.files().empty()) return absl::OkStatus();
  for (const std::string& name : request.files()) RETURN_IF_ERROR(CheckJobFileName(name));
  const std::set<std::string> names(request.files().begin(), request.files().end());
  if (request.files_size() <= kMaxJobFiles && std::cmp_equal(names.size(), request.files_size()) &&
      request.upload() != 0)
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "checkpoint '%s' has %d files with %d names and the upload %d; give up to %d files, each "
      "with a name of its own, and an upload other than zero",
      request.name(), request.files_size(), names.size(), request.upload(), kMaxJobFiles));
}

absl::StatusOr<v1::JobFilePart> PutJobFile(const Store& store,
                                           const v1::PutJobFileRequest& request) {
  if (request.data().size() > kMaxJobFilePartBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the part has %d bytes; send up to %d at a time", request.data().size(),
                        kMaxJobFilePartBytes));
  }
  ASSIGN_OR_RETURN(const auto space, store.Find(request.namespace_(), request.generation()));
  stored::UploadRecord awaited;
  if (space) {
    ASSIGN_OR_RETURN(const Catalog::Entry pin,
                     store.storage().catalog().Get(layout::PinKey(space->uid())));
    ASSIGN_OR_RETURN(awaited, ParseEntry<stored::UploadRecord>(pin));
  }
  if (awaited.upload() == 0 || awaited.upload() != request.upload()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "no checkpoint of namespace '%s' is waiting for this file; take the checkpoint again",
        NamespaceOrDefault(request.namespace_())));
  }
  RETURN_IF_ERROR(store.CheckSpace(request.data().size()));
  const SnapshotFolder folder(
      store.storage().files(),
      absl::StrCat(layout::JobFolders(space->uid()), "/", awaited.job_folder()));
  v1::JobFilePart part;
  if (!request.name().empty()) {
    ASSIGN_OR_RETURN(const auto manifest, ManifestOfFile(request));
    RETURN_IF_ERROR(folder.Write(absl::StrCat(NewIdentity(), kWholeFileSuffix), manifest));
    return part;
  }
  part.set_identity(NewIdentity());
  part.set_bytes(request.data().size());
  part.set_checksum(Crc32c(request.data()));
  RETURN_IF_ERROR(folder.Put(absl::StrCat(part.identity(), kPartSuffix), request.data()));
  return part;
}

absl::Status AwaitJobFiles(const Store& store, const Namespace& space,
                           const v1::CreateCheckpointRequest& request,
                           absl::FunctionRef<absl::Status()> keep_waiting,
                           stored::CheckpointRecord& checkpoint) {
  ArrivingFiles files(
      store.storage().files(),
      layout::ManifestFolder(space.record(), checkpoint, checkpoint.manifests_size()), request);
  const absl::Duration patience = request.patience_seconds() > 0
                                      ? absl::Seconds(request.patience_seconds())
                                      : kDefaultFilePatience;
  Backoff backoff(absl::Milliseconds(5), absl::Milliseconds(100));
  for (absl::Time deadline = Now() + patience;; Sleep(backoff.Next())) {
    ASSIGN_OR_RETURN(const bool has_news, files.Look());
    std::vector<std::string> missing = files.Missing();
    if (missing.empty()) return files.Finish(checkpoint);
    RETURN_IF_ERROR(keep_waiting());
    if (has_news) deadline = Now() + patience;
    if (Now() < deadline) continue;
    missing.resize(std::min<size_t>(missing.size(), 8));
    return absl::FailedPreconditionError(absl::StrFormat(
        "checkpoint '%s' is given up, as nothing of its files '%s' has come for %s; check that "
        "every worker is running and saves at the same step, or raise the timeout",
        request.name(), absl::StrJoin(missing, "', '"), absl::FormatDuration(patience)));
  }
}

absl::StatusOr<v1::FileChunk> GetJobFile(const Store& store, const v1::GetJobFileRequest& request) {
  const v1::CheckpointRequest& named = request.checkpoint();
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, named.namespace_(), named.generation()));
  ASSIGN_OR_RETURN(const auto record, saved.Find(named.name(), named.uid()));
  if (!record.info().files().contains(request.name())) {
    return absl::NotFoundError(absl::StrFormat(
        "checkpoint '%s' has no file '%s', and %d others; see `embank checkpoint list --json`",
        named.name(), absl::CHexEscape(request.name().substr(0, kMaxCheckpointNameBytes)),
        record.info().files_size()));
  }
  const SnapshotFolder folder(
      store.storage().files(),
      layout::ManifestFolder(saved.space->record(), record, record.manifests_size()),
      &store.storage().damage());
  const auto read = [&]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const stored::SnapshotManifest manifest, folder.Read(record.job_folder()));
    uint64_t offset = request.offset();
    for (const SnapshotFile& part : manifest.files()) {
      if (part.local_name() != request.name()) continue;
      if (offset >= part.bytes()) {
        offset -= part.bytes();
        continue;
      }
      ASSIGN_OR_RETURN(std::string contents, folder.Get(part));
      contents.erase(0, offset);
      return contents;
    }
    return "";
  };
  absl::StatusOr<std::string> data = read();
  if (absl::IsDataLoss(data.status())) {
    // It may have been deleted meanwhile.
    ASSIGN_OR_RETURN(const CheckpointList now, CheckpointList::Of(store, named.namespace_(), 0));
    RETURN_IF_ERROR(now.Find(named.name(), record.info().uid()).status());
    return absl::DataLossError(absl::StrFormat(
        "file '%s' of checkpoint '%s' cannot be read: %s; use another checkpoint or a copy",
        request.name(), named.name(), data.status().message()));
  }
  v1::FileChunk chunk;
  ASSIGN_OR_RETURN(*chunk.mutable_data(), std::move(data));
  return chunk;
}

}  // namespace embank
