#include "src/store/maintenance/damage_survey.h"

#include <optional>

#include "src/store/layout.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// The index of the shard of `home` whose folder holds the file.
std::optional<uint32_t> ShardHolding(const stored::NamespaceRecord& home, const std::string& path) {
  for (uint32_t index = 0; index < home.shards(); ++index) {
    if (layout::AddressOf(home, index, "").files_folder() == ParentOf(path)) return index;
  }
  return std::nullopt;
}

}  // namespace

std::vector<DamagedFile> DamageSurvey::Of(const std::vector<std::shared_ptr<Namespace>>& spaces,
                                          bool may_ask_catalog) {
  std::vector<DamagedFile> found;
  const MutexLock lock(&mu_);
  last_used_ = std::exchange(used_, {});
  for (const auto& [path, detail] : storage_.damage().files()) {
    for (const auto& space : spaces) {
      if (!path.starts_with(layout::Folder(space->uid()) + "/")) continue;
      DamagedFile file{path, detail, space->name()};
      if (!may_ask_catalog || FindUsers(*space, file).value_or(true))
        found.push_back(std::move(file));
    }
  }
  return found;
}

absl::StatusOr<bool> DamageSurvey::FindUsers(const Namespace& space, DamagedFile& file) {
  const std::string folder = ParentOf(file.path) + "/";
  ASSIGN_OR_RETURN(const auto checkpoints, space.checkpoints());
  for (const stored::CheckpointRecord& checkpoint : checkpoints) {
    for (int index = 0; index < layout::ManifestCount(checkpoint); ++index) {
      if (layout::ManifestFolder(space.record(), checkpoint, index) != ParentOf(file.path))
        continue;
      ASSIGN_OR_RETURN(const bool needed,
                       Needs(folder + layout::ManifestName(checkpoint, index), file.path));
      if (needed) file.checkpoints.push_back(checkpoint.info().name());
    }
  }
  bool is_live = false;
  if (const auto index = ShardHolding(space.record(), file.path)) {
    ASSIGN_OR_RETURN(const Catalog::Entry entry,
                     storage_.catalog().Get(layout::ShardKey(space.record(), *index)));
    ASSIGN_OR_RETURN(const auto shard, ParseEntry<stored::ShardRecord>(entry));
    ASSIGN_OR_RETURN(is_live, Needs(folder + shard.snapshot(), file.path));
  }
  if (!is_live) return !file.checkpoints.empty();
  for (const auto tables = space.tables(); const auto& table : tables->entries())
    file.tables.push_back(table->table->name());
  return true;
}

absl::StatusOr<bool> DamageSurvey::Needs(const std::string& manifest_path,
                                         const std::string& path) {
  if (manifest_path == path || storage_.damage().Has(manifest_path)) return manifest_path == path;
  used_.insert(last_used_.extract(manifest_path));
  if (!used_.contains(manifest_path)) {
    ASSIGN_OR_RETURN(const std::string sealed, storage_.files().Get(manifest_path));
    ASSIGN_OR_RETURN(const auto manifest, ParseManifest(sealed, manifest_path));
    std::set<std::string>& names = used_[manifest_path];
    for (const SnapshotFile& file : manifest.files()) names.insert(file.stored_name());
  }
  return used_[manifest_path].contains(path.substr(path.rfind('/') + 1));
}

}  // namespace embank
