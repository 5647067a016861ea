#include "src/shard/working_copy.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "storage/base/status.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/local_file.h"

namespace embank {

void ScrubTableFiles(const LocalDb& db, const stored::SnapshotManifest& newest, Pace pace) {
  for (const auto& [name, table] : db.tables()) {
    std::optional<uint32_t> checksum = table.checksum;
    const auto known = std::ranges::find(newest.files(), name, &SnapshotFile::local_name);
    if (!checksum && known != newest.files().end()) checksum = known->checksum();
    if (!checksum) continue;
    const absl::Status verified =
        VerifyFinishedFile({absl::StrCat(db.folder(), "/", name), *checksum}, pace);
    if (absl::IsCancelled(verified)) return;
    // A compaction may have removed the file.
    if (absl::IsDataLoss(verified) && db.tables().contains(name))
      db.NoteDamage(verified.message()).IgnoreError();
  }
}

absl::Status Diagnosis::RemoveReplaceable() const {
  for (const std::string& path : replaceable) RETURN_IF_ERROR(RemoveLocal(path));
  return absl::OkStatus();
}

absl::StatusOr<Diagnosis> DiagnoseWorkingCopy(const SnapshotFolder& folder, const std::string& name,
                                              const stored::SnapshotManifest& manifest,
                                              const std::string& local_folder) {
  Diagnosis found;
  const auto take = [&](const std::string& stored_name, const absl::Status& outcome) {
    if (!absl::IsDataLoss(outcome)) return outcome;
    found.lost[stored_name] = outcome;
    return absl::OkStatus();
  };
  if (name.empty()) return found;
  RETURN_IF_ERROR(take(name, folder.Read(name).status()));
  RETURN_IF_ERROR(take(name, folder.VerifyMetadata(name, manifest)));
  for (const SnapshotFile& file : manifest.files()) {
    const std::string local_path = absl::StrCat(local_folder, "/", file.local_name());
    const absl::StatusOr<bool> sound = folder.IsSoundCopy(file, local_path);
    RETURN_IF_ERROR(take(file.stored_name(), sound.status()));
    if (!sound.value_or(true)) found.replaceable.push_back(local_path);
  }
  return found;
}

}  // namespace embank
