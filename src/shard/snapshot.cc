#include "src/shard/snapshot.h"

#include "absl/container/flat_hash_set.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/envelope.h"
#include "storage/rocksdb/local_db.h"
#include "storage/drive/local_file.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Manifest = stored::SnapshotManifest;

constexpr absl::string_view kMagic = "EMBKSNAP";

// The catalog says that the file exists, so its absence is a loss and no mere miss.
absl::Status MissingIsLoss(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return absl::DataLossError(absl::StrCat("a snapshot lacks a file (", status.message(),
                                          "); restore the store from a backup"));
}

absl::Status Damaged(const std::string& file) {
  return absl::DataLossError(file + " is damaged; restore the store from a backup");
}

bool Holds(const std::string& local_path, const Manifest::File& file) {
  const auto opened = OpenLocalFile(local_path);
  return opened.ok() && (*opened)->size() == file.bytes() &&
         LocalDb::IdentityOf(local_path).value_or("") == file.identity();
}

}  // namespace

absl::StatusOr<Manifest> ParseManifest(absl::string_view sealed, absl::string_view name) {
  ASSIGN_OR_RETURN(auto manifest, UnsealMessage<Manifest>(kMagic, sealed, name));
  // A manifest may come from a caller's copy, and its names become paths.
  const auto plain = [](const std::string& file) {
    return !file.empty() && file[0] != '.' && file.find('/') == std::string::npos;
  };
  bool valid = true;
  for (const auto& [file, contents] : manifest.metadata_files()) valid = valid && plain(file);
  for (const Manifest::File& file : manifest.files()) {
    valid =
        valid && plain(file.local_name()) && plain(file.stored_name()) && plain(file.identity());
  }
  if (!valid) return Damaged(std::string(name));
  return manifest;
}

absl::StatusOr<Manifest> SnapshotFolder::Read(const std::string& name) const {
  const absl::StatusOr<std::string> sealed = files_.Get(PathOf(name));
  RETURN_IF_ERROR(MissingIsLoss(sealed.status()));
  return ParseManifest(*sealed, files_.Describe(PathOf(name)));
}

absl::Status SnapshotFolder::Write(const std::string& name, const Manifest& manifest) const {
  return files_.Put(PathOf(name), Seal(kMagic, manifest.SerializeAsString()));
}

absl::Status SnapshotFolder::Upload(const std::string& local_path, const std::string& name) const {
  return files_.Upload(local_path, PathOf(name));
}

absl::Status SnapshotFolder::Link(const SnapshotFolder& from, const std::string& name) const {
  return files_.Link(from.PathOf(name), PathOf(name));
}

absl::Status SnapshotFolder::CheckOut(const Manifest& manifest,
                                      const std::string& local_folder) const {
  const auto local = [&](const std::string& name) { return absl::StrCat(local_folder, "/", name); };
  RETURN_IF_ERROR(MakeLocalFolder(local_folder));
  absl::flat_hash_set<std::string> kept;
  for (const Manifest::File& file : manifest.files()) {
    if (Holds(local(file.local_name()), file)) kept.insert(file.local_name());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> present, ListLocalFolder(local_folder));
  for (const std::string& name : present) {
    if (!kept.contains(name)) RETURN_IF_ERROR(RemoveLocal(local(name)));
  }
  for (const Manifest::File& file : manifest.files()) {
    if (kept.contains(file.local_name())) continue;
    const std::string path = PathOf(file.stored_name());
    RETURN_IF_ERROR(MissingIsLoss(files_.Download(path, local(file.local_name()))));
    if (!Holds(local(file.local_name()), file)) return Damaged(files_.Describe(path));
  }
  for (const auto& [name, contents] : manifest.metadata_files()) {
    ASSIGN_OR_RETURN(const auto file, CreateLocalFile(local(name)));
    RETURN_IF_ERROR(file->Append({{contents}}));
  }
  return absl::OkStatus();
}

absl::Status SnapshotFolder::DropCaches(const Manifest& manifest) const {
  for (const Manifest::File& file : manifest.files()) {
    RETURN_IF_ERROR(MissingIsLoss(files_.Sync(PathOf(file.stored_name()))));
  }
  return absl::OkStatus();
}

absl::Status SnapshotFolder::CheckOutVerified(const Manifest& manifest,
                                              const std::string& local_folder) const {
  RETURN_IF_ERROR(RemoveLocal(local_folder));
  RETURN_IF_ERROR(CheckOut(manifest, local_folder));
  for (const Manifest::File& file : manifest.files()) {
    const absl::Status verified =
        LocalDb::VerifyTable(absl::StrCat(local_folder, "/", file.local_name()));
    if (absl::IsDataLoss(verified)) return Damaged(files_.Describe(PathOf(file.stored_name())));
    RETURN_IF_ERROR(verified);
  }
  return absl::OkStatus();
}

absl::Status SnapshotFolder::KeepOnly(const std::set<std::string>& manifests, uint64_t epoch) {
  std::erase_if(files_by_manifest_,
                [&](const auto& item) { return !manifests.contains(item.first); });
  absl::flat_hash_set<std::string> needed(manifests.begin(), manifests.end());
  for (const std::string& name : manifests) {
    if (!files_by_manifest_.contains(name)) {
      const absl::StatusOr<Manifest> manifest = Read(name);
      if (!manifest.ok()) {
        LogWarning(absl::StrCat("old files stay until the checkpoint is deleted that needs this: ",
                                manifest.status().message()));
        return absl::OkStatus();
      }
      std::vector<std::string>& files = files_by_manifest_[name];
      for (const Manifest::File& file : manifest->files()) files.push_back(file.stored_name());
    }
    needed.insert(files_by_manifest_[name].begin(), files_by_manifest_[name].end());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(folder_));
  for (const std::string& name : names) {
    const std::optional<uint64_t> written_in = EpochOf(name);
    if (!needed.contains(name) && written_in && *written_in <= epoch) {
      RETURN_IF_ERROR(files_.Remove(PathOf(name)));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
