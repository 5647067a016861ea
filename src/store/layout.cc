#include "src/store/layout.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "src/table/partition.h"

namespace embank::layout {
namespace {

std::string GenerationFolder(const stored::NamespaceRecord& space) {
  return absl::StrCat(Folder(space.uid()), "/", GenerationName(space.generation()));
}

}  // namespace

std::string Folder(uint64_t uid) { return absl::StrFormat("%016x", uid); }
std::string GenerationName(uint64_t generation) { return absl::StrFormat("%06d", generation); }

std::string NamespaceKey(const std::string& name) { return kNamespaceKeys + name; }
std::string DroppedKey(uint64_t uid) { return kDroppedKeys + Folder(uid); }
std::string CheckpointKeys(uint64_t uid) { return Folder(uid) + "/checkpoints/"; }

bool IsTableOrCheckpointKey(const std::string& key) {
  return key.find("/tables/") != std::string::npos ||
         key.find("/checkpoints/") != std::string::npos;
}

bool IsShardKey(const std::string& key) { return key.find("/shards/") != std::string::npos; }

std::string PinKey(uint64_t uid) { return Folder(uid) + "/turn"; }
std::string BuildingKey(uint64_t uid) { return Folder(uid) + "/building"; }

std::string GenerationKeys(const stored::NamespaceRecord& space) {
  return GenerationFolder(space) + "/";
}

std::string TableKeys(const stored::NamespaceRecord& space) {
  return GenerationFolder(space) + "/tables/";
}

std::string TableKey(const stored::NamespaceRecord& space, uint32_t number) {
  return absl::StrFormat("%s%010d", TableKeys(space), number);
}

std::string ShardKey(const stored::NamespaceRecord& space, uint32_t index) {
  return absl::StrFormat("%s/shards/%05d", GenerationFolder(space), index);
}

ShardAddress AddressOf(const stored::NamespaceRecord& space, uint32_t index,
                       const std::string& work_root) {
  const std::string name = ShardedName(space.name(), index, space.shards());
  const std::string folder = absl::StrCat(GenerationFolder(space), "/", name);
  return {.name = name,
          .catalog_key = ShardKey(space, index),
          .drive_folder = folder,
          .work_folder = absl::StrCat(work_root, "/", folder)};
}

stored::NamespaceRecord HomeOf(stored::NamespaceRecord space,
                               const stored::CheckpointRecord& checkpoint) {
  space.set_generation(checkpoint.generation());
  space.set_shards(checkpoint.manifests_size());
  return space;
}

uint64_t LineOfGeneration(uint64_t uid, uint64_t generation) {
  return MixId(static_cast<int64_t>(uid + generation));
}

std::string JobFolders(uint64_t uid) { return Folder(uid) + "/jobs"; }

int ManifestCount(const stored::CheckpointRecord& checkpoint) {
  return checkpoint.manifests_size() + (checkpoint.job_folder().empty() ? 0 : 1);
}

const std::string& ManifestName(const stored::CheckpointRecord& checkpoint, int index) {
  return index < checkpoint.manifests_size() ? checkpoint.manifests(index)
                                             : checkpoint.job_folder();
}

std::string ManifestFolder(const stored::NamespaceRecord& space,
                           const stored::CheckpointRecord& checkpoint, int index) {
  if (index < checkpoint.manifests_size())
    return AddressOf(HomeOf(space, checkpoint), index, "").files_folder();
  return absl::StrCat(JobFolders(space.uid()), "/", checkpoint.job_folder());
}

std::set<std::string> ManifestsIn(const std::vector<stored::CheckpointRecord>& checkpoints,
                                  uint64_t generation, uint32_t index) {
  std::set<std::string> manifests;
  for (const stored::CheckpointRecord& checkpoint : checkpoints) {
    if (checkpoint.generation() == generation)
      manifests.insert(checkpoint.manifests(static_cast<int>(index)));
  }
  return manifests;
}

}  // namespace embank::layout
