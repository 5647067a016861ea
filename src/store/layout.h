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
// Namespaces that are gone, but whose keys and files may not be yet. The rest is their Folder.
inline constexpr char kDroppedKeys[] = "dropped/";

// Written with every change to a namespace, its tables or its checkpoints, and to the servers.
inline constexpr char kEditKey[] = "edit";

// Among the working copies: files on their way to a restore.
inline constexpr char kStagingFolder[] = "staging";

// A namespace's folder, on the drive and among the working copies. With a '/' added, it also
// prefixes the keys of its checkpoints, tables and shards.
std::string Folder(uint64_t uid);
// The folder of one generation within that.
std::string GenerationName(uint64_t generation);

std::string NamespaceKey(const std::string& name);
std::string DroppedKey(uint64_t uid);
std::string CheckpointKeys(uint64_t uid);
// A checkpoint is committed only if this has not been written since it began. Whatever could make a
// shard let go of its snapshot writes it. Its revision is the namespace's *turn*.
std::string TurnKey(uint64_t uid);
// Exists while a restore builds the generation that it names.
std::string BuildingKey(uint64_t uid);

bool IsTableOrCheckpointKey(const std::string& key);

// These are for the generation of `space`.
std::string GenerationKeys(const stored::NamespaceRecord& space);  // All of them.
std::string TableKeys(const stored::NamespaceRecord& space);
std::string TableKey(const stored::NamespaceRecord& space, uint32_t number);
std::string ShardKey(const stored::NamespaceRecord& space, uint32_t index);
ShardAddress AddressOf(const stored::NamespaceRecord& space, uint32_t index,
                       const std::string& work_root);

// The namespace as it was in the generation that holds a checkpoint's files.
stored::NamespaceRecord HomeOf(stored::NamespaceRecord space,
                               const stored::CheckpointRecord& checkpoint);

// The manifests that checkpoints have in one shard of one generation.
std::set<std::string> ManifestsIn(const std::vector<stored::CheckpointRecord>& checkpoints,
                                  uint64_t generation, uint32_t index);

}  // namespace embank::layout
