#include "src/store/maintenance/garbage.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "src/store/layout.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// Trims a generation that has no owner any more to the files that its checkpoints need.
absl::Status TrimGeneration(const stored::NamespaceRecord& home,
                            const std::vector<stored::CheckpointRecord>& checkpoints,
                            FileStore& files) {
  for (uint32_t index = 0; index < home.shards(); ++index) {
    const ShardAddress address = layout::AddressOf(home, index, "");
    RETURN_IF_ERROR(files.Remove(address.format1_journal_folder()));
    RETURN_IF_ERROR(SnapshotFolder(files, address.files_folder())
                        .KeepOnly(layout::ManifestsIn(checkpoints, home.generation(), index),
                                  std::numeric_limits<uint64_t>::max()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AbandonRestore(Catalog& catalog, Namespace::Draft& draft) {
  ASSIGN_OR_RETURN(const Catalog::Entry building,
                   catalog.Get(layout::BuildingKey(draft.record.uid())));
  if (building.revision == 0) return absl::OkStatus();
  draft.transaction.erased_keys.push_back(building.key);
  draft.transaction.erased_prefixes.push_back(building.value);
  return absl::OkStatus();
}

absl::Status RemoveUnusedFiles(Namespace& space, Storage& storage) {
  FileStore& files = storage.files();
  // After the edit, no checkpoint that has begun to fill one of these can be committed.
  ASSIGN_OR_RETURN(const auto job_folders, files.List(layout::JobFolders(space.uid())));
  uint64_t last_generation = 0;
  RETURN_IF_ERROR(space
                      .Edit([&](Namespace::Draft& draft) {
                        last_generation =
                            std::max(draft.record.last_generation(), draft.record.generation());
                        draft.transaction.puts[layout::PinKey(space.uid())];
                        return AbandonRestore(storage.catalog(), draft);
                      })
                      .status());
  RETURN_IF_ERROR(space.PinCheckpoints());

  ASSIGN_OR_RETURN(const auto checkpoints, space.checkpoints());
  for (const std::string& name : job_folders) {
    if (std::ranges::count(checkpoints, name, &stored::CheckpointRecord::job_folder) == 0)
      RETURN_IF_ERROR(files.Remove(absl::StrCat(layout::JobFolders(space.uid()), "/", name)));
  }
  const std::string folder = layout::Folder(space.uid());
  ASSIGN_OR_RETURN(const auto generations, files.List(folder));
  for (const std::string& name : generations) {
    // A later one is another server's work, begun since the commit.
    uint64_t generation = 0;
    if (!absl::SimpleAtoi(name, &generation) || generation == space.generation() ||
        generation > last_generation)
      continue;
    const auto user =
        std::ranges::find(checkpoints, generation, &stored::CheckpointRecord::generation);
    RETURN_IF_ERROR(
        user == checkpoints.end()
            ? files.Remove(absl::StrCat(folder, "/", name))
            : TrimGeneration(layout::HomeOf(space.record(), *user), checkpoints, files));
  }
  return absl::OkStatus();
}

absl::Status RemoveDroppedNamespaces(Storage& storage, const Cluster& cluster) {
  Catalog& catalog = storage.catalog();
  ASSIGN_OR_RETURN(const auto entries, catalog.List(layout::kDroppedKeys));
  for (const Catalog::Entry& entry : entries) {
    if (uint64_t builder = 0; absl::SimpleAtoi(entry.value, &builder) &&
                              builder != cluster.session() && cluster.IsLive(builder)) {
      continue;
    }
    const std::string folder(absl::StripPrefix(entry.key, layout::kDroppedKeys));
    RETURN_IF_ERROR(catalog
                        .Commit({.expected_revisions = {{entry.key, entry.revision}},
                                 .erased_prefixes = {folder + "/"},
                                 .puts = {{entry.key, ""}}})
                        .status());
    const DriveChanges before = storage.drives().changes();
    RETURN_IF_ERROR(storage.files().Remove(folder));
    const bool all_here = std::ranges::all_of(storage.drives().reports(), [](const auto& drive) {
      return drive.in_use() || drive.retired;
    });
    if (all_here && storage.drives().changes() == before &&
        storage.monitor().omitted_drives().empty()) {
      RETURN_IF_ERROR(catalog.Commit({.erased_keys = {entry.key}}).status());
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveOtherWorkingCopies(NamespaceSource spaces, const std::string& work_root) {
  ASSIGN_OR_RETURN(const auto names, ListLocalFolder(work_root));
  std::map<std::string, std::vector<std::string>> found;
  for (const std::string& name : names) {
    // Only a namespace's folder has such a name. Whatever else is there stays.
    if (uint64_t uid = 0; !absl::SimpleHexAtoi(name, &uid) || name != layout::Folder(uid)) continue;
    ASSIGN_OR_RETURN(found[name], ListLocalFolder(absl::StrCat(work_root, "/", name)));
  }
  std::map<std::string, std::string> kept;
  for (const auto& space : spaces())
    kept[layout::Folder(space->uid())] = layout::GenerationName(space->generation());
  for (const auto& [name, generations] : found) {
    const std::string folder = absl::StrCat(work_root, "/", name);
    if (!kept.contains(name)) RETURN_IF_ERROR(RemoveLocal(folder));
    for (const std::string& generation : generations) {
      if (generation != kept[name])
        RETURN_IF_ERROR(RemoveLocal(absl::StrCat(folder, "/", generation)));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
