// Where things are: keys in the catalog, and folders on the drives and the local disk.

#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "embank/stored/catalog.pb.h"
#include "src/shard/shard.h"

namespace embank::layout {

inline constexpr char kStoreKey[] = "store";
inline constexpr char kNamespaceKeys[] = "namespaces/";
// Marks dropped namespaces whose keys and files may still have to be removed. The prefix is
// followed by the namespace's Folder.
inline constexpr char kDroppedKeys[] = "dropped/";

// In a cluster, where each server's disk was last mounted. The prefix is followed by the server's
// name.
inline constexpr char kDiskKeys[] = "disks/";
// Written with every change to a namespace, its tables or its checkpoints, and to the servers.
inline constexpr char kEditKey[] = "edit";

// A folder beside the working copies, which holds files temporarily during a restore.
inline constexpr char kStagingFolder[] = "staging";

// A namespace's folder, on the drive and among the working copies. With a '/' added, it also
// prefixes the keys of its checkpoints, tables and shards.
std::string Folder(uint64_t uid);
// The folder of one generation within that.
std::string GenerationName(uint64_t generation);

std::string NamespaceKey(const std::string& name);
std::string DroppedKey(uint64_t uid);
std::string CheckpointKeys(uint64_t uid);
// The revision of this key is the namespace's *pin revision*. Anything that could make a shard
// release a checkpoint's snapshot writes the key first. A checkpoint writes it when it begins, and
// is committed only if the key has not been written again since. While it waits
// for job files, the value is an UploadRecord.
std::string PinKey(uint64_t uid);
// Exists while a restore builds the generation that it names.
std::string BuildingKey(uint64_t uid);

bool IsTableOrCheckpointKey(const std::string& key);
bool IsShardKey(const std::string& key);

// These are for the generation that `space` names.
std::string GenerationKeys(const stored::NamespaceRecord& space);  // The prefix of all its keys.
std::string TableKeys(const stored::NamespaceRecord& space);
std::string TableKey(const stored::NamespaceRecord& space, uint32_t number);
std::string ShardKey(const stored::NamespaceRecord& space, uint32_t index);
ShardAddress AddressOf(const stored::NamespaceRecord& space, uint32_t index,
                       const std::string& work_root);

// As stored::Ancestry has it.
uint64_t LineOfGeneration(uint64_t uid, uint64_t generation);

// The namespace as it was in the generation that holds a checkpoint's files.
stored::NamespaceRecord HomeOf(stored::NamespaceRecord space,
                               const stored::CheckpointRecord& checkpoint);

// The folder on the drives that has a namespace's CheckpointRecord::job_folder.
std::string JobFolders(uint64_t uid);

// A checkpoint has a manifest for each shard, and after those one for its job files if it has any.
// These give their number, and the name and the folder of one.
int ManifestCount(const stored::CheckpointRecord& checkpoint);
const std::string& ManifestName(const stored::CheckpointRecord& checkpoint, int index);
std::string ManifestFolder(const stored::NamespaceRecord& space,
                           const stored::CheckpointRecord& checkpoint, int index);

// The names of the manifests that `checkpoints` need in shard `index` of one generation.
std::set<std::string> ManifestsIn(const std::vector<stored::CheckpointRecord>& checkpoints,
                                  uint64_t generation, uint32_t index);

}  // namespace embank::layout
