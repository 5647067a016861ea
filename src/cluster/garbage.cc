#include "src/cluster/garbage.h"

#include <algorithm>
#include <limits>

#include "absl/strings/strip.h"
#include "src/cluster/layout.h"
#include "storage/local_file.h"
#include "storage/status.h"

namespace embank {
namespace {

// Trims a generation that has no owner any more to the files that its checkpoints need.
absl::Status TrimGeneration(const stored::NamespaceRecord& home,
                            const std::vector<stored::CheckpointRecord>& checkpoints,
                            FileStore& files) {
  for (uint32_t index = 0; index < home.shards(); ++index) {
    const ShardAddress address = layout::AddressOf(home, index, "");
    RETURN_IF_ERROR(files.Remove(address.journal_folder()));
    RETURN_IF_ERROR(SnapshotFolder(files, address.files_folder())
                        .KeepOnly(layout::ManifestsIn(checkpoints, home.generation(), index),
                                  std::numeric_limits<uint64_t>::max()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RemoveUnusedFiles(Namespace& space, FileStore& files, const std::string& work_root) {
  RETURN_IF_ERROR(space.CommitIfCurrent({}));
  ASSIGN_OR_RETURN(const auto checkpoints, space.checkpoints());
  for (uint32_t index = 0; index < space.shard_count(); ++index) {
    RETURN_IF_ERROR(space.local().at(index)->Pin(
        layout::ManifestsIn(checkpoints, space.generation(), index), 1));
  }

  const std::string folder = layout::Folder(space.uid());
  const std::string current = layout::GenerationName(space.generation());
  ASSIGN_OR_RETURN(const auto generations, files.List(folder));
  for (const std::string& name : generations) {
    if (name == current) continue;
    const auto user = std::ranges::find(checkpoints, name, [](const auto& checkpoint) {
      return layout::GenerationName(checkpoint.generation());
    });
    RETURN_IF_ERROR(
        user == checkpoints.end()
            ? files.Remove(absl::StrCat(folder, "/", name))
            : TrimGeneration(layout::HomeOf(space.record(), *user), checkpoints, files));
  }
  const std::string work = absl::StrCat(work_root, "/", folder);
  ASSIGN_OR_RETURN(const auto working_copies, ListLocalFolder(work));
  for (const std::string& name : working_copies) {
    if (name != current) RETURN_IF_ERROR(RemoveLocal(absl::StrCat(work, "/", name)));
  }
  return absl::OkStatus();
}

absl::Status RemoveDroppedNamespaces(Storage& storage, const std::string& work_root) {
  Catalog& catalog = storage.catalog();
  ASSIGN_OR_RETURN(const auto entries, catalog.List(layout::kDroppedKeys));
  for (const Catalog::Entry& entry : entries) {
    const std::string folder(absl::StripPrefix(entry.key, layout::kDroppedKeys));
    RETURN_IF_ERROR(catalog.Commit({.erased_prefixes = {folder + "/"}}).status());
    RETURN_IF_ERROR(RemoveLocal(absl::StrCat(work_root, "/", folder)));
    const DriveSet::Holders in_use = storage.drives().InUse();
    RETURN_IF_ERROR(storage.files().Remove(folder));
    if (in_use != storage.drives().All() || !storage.roll().absentees().empty()) continue;
    RETURN_IF_ERROR(catalog.Commit({.erased_keys = {entry.key}}).status());
  }
  return absl::OkStatus();
}

}  // namespace embank
