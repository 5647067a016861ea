#include "src/store/maintenance/inventory.h"

#include "embank/stored/shard.pb.h"
#include "src/store/layout.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {

absl::StatusOr<Inventory> TakeInventory(const std::vector<std::shared_ptr<Namespace>>& spaces,
                                        FileStore& files) {
  Inventory inventory;
  std::set<std::string> manifests;
  for (const auto& space : spaces) {
    // Shards go first, since a checkpoint is pinned in them before it is in the catalog.
    for (const auto& shard : space->local().all()) {
      const Shard::StoredFiles stored_files = shard->stored_files();
      if (!stored_files.newest) continue;
      inventory.files.try_emplace(stored_files.folder + stored_files.newest_name);
      for (const SnapshotFile& file : stored_files.newest->files())
        inventory.files[stored_files.folder + file.stored_name()] = file;
      for (const std::string& name : stored_files.pinned)
        manifests.insert(stored_files.folder + name);
    }
    ASSIGN_OR_RETURN(const auto checkpoints, space->checkpoints());
    for (const stored::CheckpointRecord& checkpoint : checkpoints) {
      for (int index = 0; index < layout::ManifestCount(checkpoint); ++index) {
        // The files of an earlier generation are divided among the owners of this one's shards.
        if (!space->local().at(index % space->shard_count())) continue;
        manifests.insert(absl::StrCat(layout::ManifestFolder(space->record(), checkpoint, index),
                                      "/", layout::ManifestName(checkpoint, index)));
      }
    }
  }
  for (const std::string& path : manifests) {
    if (!inventory.files.try_emplace(path).second) continue;
    const absl::StatusOr<std::string> sealed = files.Get(path);
    if (!absl::IsNotFound(sealed.status()) && !absl::IsDataLoss(sealed.status()))
      inventory.gap.Update(sealed.status());
    const auto manifest = ParseManifest(sealed.value_or(""), path);
    if (!manifest.ok()) continue;
    for (const auto& file : manifest->files()) {
      inventory.files[absl::StrCat(ParentOf(path), "/", file.stored_name())] = file;
    }
  }
  return inventory;
}

}  // namespace embank
