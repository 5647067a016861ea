#include "src/shard/snapshot.h"

#include "absl/container/flat_hash_set.h"
#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/catalog/damage_registry.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/local_file.h"
#include "storage/rocksdb/local_db.h"

namespace embank {
namespace {

using Manifest = stored::SnapshotManifest;

constexpr absl::string_view kMagic = "EMBKSNAP";

absl::Status Damaged(const std::string& file) { return absl::DataLossError(file + " is damaged"); }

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

uint64_t FileBytesIn(const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const SnapshotFile& file : manifest.files()) bytes += file.bytes();
  return bytes;
}

std::set<std::string> LocalNamesIn(const Manifest& manifest) {
  std::set<std::string> names;
  for (const SnapshotFile& file : manifest.files()) names.insert(file.local_name());
  return names;
}

absl::Status SnapshotFolder::NoteLoss(const std::string& name, const absl::Status& outcome) const {
  if (!absl::IsNotFound(outcome) && !absl::IsDataLoss(outcome)) return outcome;
  const std::string detail = absl::IsNotFound(outcome)
                                 ? absl::StrCat("a snapshot lacks a file (", outcome.message(), ")")
                                 : std::string(outcome.message());
  if (damage_ != nullptr) damage_->Note(PathOf(name), detail);
  return absl::DataLossError(detail);
}

absl::Status SnapshotFolder::NoteDamaged(const std::string& name) const {
  return NoteLoss(name, Damaged(files_.Describe(PathOf(name))));
}

absl::StatusOr<Manifest> SnapshotFolder::Read(const std::string& name) const {
  const absl::StatusOr<std::string> sealed = files_.Get(PathOf(name));
  RETURN_IF_ERROR(NoteLoss(name, sealed.status()));
  absl::StatusOr<Manifest> manifest = ParseManifest(*sealed, files_.Describe(PathOf(name)));
  if (absl::IsDataLoss(manifest.status())) return NoteDamaged(name);
  return manifest;
}

absl::StatusOr<std::string> SnapshotFolder::Get(const SnapshotFile& file) const {
  absl::StatusOr<std::string> contents = files_.Get(PathOf(file.stored_name()));
  RETURN_IF_ERROR(NoteLoss(file.stored_name(), contents.status()));
  if (contents->size() != file.bytes() || Crc32c(*contents) != file.checksum())
    return NoteDamaged(file.stored_name());
  return contents;
}

absl::Status SnapshotFolder::VerifyMetadata(const std::string& name,
                                            const Manifest& manifest) const {
  for (const auto& [file, contents] : manifest.metadata_files()) {
    if (!LocalDb::IsIntactMetadata(file, contents)) return NoteDamaged(name);
  }
  return absl::OkStatus();
}

absl::Status SnapshotFolder::Write(const std::string& name, const Manifest& manifest) const {
  return files_.Put(PathOf(name), Seal(kMagic, manifest.SerializeAsString()));
}

absl::Status SnapshotFolder::Link(const SnapshotFolder& from, const std::string& name) const {
  return files_.Link(from.PathOf(name), PathOf(name));
}

absl::Status SnapshotFolder::Download(const std::string& name,
                                      const std::string& local_path) const {
  const absl::Status fetched = files_.Download(PathOf(name), local_path);
  if (!absl::IsNotFound(fetched)) return NoteLoss(name, fetched);
  // What is missing may be the local folder.
  RETURN_IF_ERROR(NoteLoss(name, files_.Open(PathOf(name)).status()));
  return absl::UnavailableError(absl::StrCat(fetched.message(), "; try again"));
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
    const std::string copy = local(file.local_name());
    RETURN_IF_ERROR(Download(file.stored_name(), copy));
    if (Holds(copy, file)) continue;
    RETURN_IF_ERROR(VerifyCopy(file, copy));
    // The file is intact, but is not the one that the manifest lists.
    return NoteDamaged(file.stored_name());
  }
  for (const auto& [name, contents] : manifest.metadata_files()) {
    ASSIGN_OR_RETURN(const auto file, CreateLocalFile(local(name)));
    RETURN_IF_ERROR(file->Append({{contents}}));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> SnapshotFolder::IsSoundCopy(const SnapshotFile& file,
                                                 const std::string& local_path) const {
  const auto verify_bytes = [&] {
    return VerifyFinishedFile({local_path, file.checksum()}, Unpaced);
  };
  absl::Status local = verify_bytes();
  if (local.ok()) {
    if (file.is_job_part()) return true;
    const absl::Status blocks = LocalDb::VerifyTable(local_path);
    if (blocks.ok()) return true;
    local = verify_bytes();
    // The checksum matches although a block is bad. Format 1 computed the checksum only when it
    // stored the file, so the file may have been damaged before that, and the stored copy with it.
    if (local.ok()) return absl::IsDataLoss(blocks) ? NoteDamaged(file.stored_name()) : blocks;
  }
  if (!absl::IsDataLoss(local)) return local;
  const absl::Status stored = files_.Verify(PathOf(file.stored_name()), file.checksum(), Unpaced);
  RETURN_IF_ERROR(NoteLoss(file.stored_name(), stored));
  return false;
}

absl::Status SnapshotFolder::VerifyCopy(const SnapshotFile& file,
                                        const std::string& local_path) const {
  ASSIGN_OR_RETURN(const bool sound, IsSoundCopy(file, local_path));
  if (sound) return absl::OkStatus();
  return absl::UnavailableError(local_path + " was damaged just after it was fetched; try again");
}

absl::Status SnapshotFolder::FetchVerified(const SnapshotFile& file,
                                           const std::string& local_path) const {
  RETURN_IF_ERROR(NoteLoss(file.stored_name(), files_.Sync(PathOf(file.stored_name()))));
  RETURN_IF_ERROR(Download(file.stored_name(), local_path));
  return VerifyCopy(file, local_path);
}

absl::Status SnapshotFolder::DropCaches(const Manifest& manifest) const {
  for (const Manifest::File& file : manifest.files()) {
    RETURN_IF_ERROR(NoteLoss(file.stored_name(), files_.Sync(PathOf(file.stored_name()))));
  }
  return absl::OkStatus();
}

absl::Status SnapshotFolder::CheckOutVerified(const Manifest& manifest,
                                              const std::string& local_folder) const {
  RETURN_IF_ERROR(RemoveLocal(local_folder));
  RETURN_IF_ERROR(CheckOut(manifest, local_folder));
  for (const Manifest::File& file : manifest.files())
    RETURN_IF_ERROR(VerifyCopy(file, absl::StrCat(local_folder, "/", file.local_name())));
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
