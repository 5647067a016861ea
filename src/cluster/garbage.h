// Removes the files that the catalog no longer needs.
//
// A commit that reported a failure may be on the disk all the same, and may need files that the
// catalog in memory does not. So nothing is removed here until a commit of its own has succeeded.

#pragma once

#include <string>

#include "src/cluster/namespace.h"
#include "storage/storage.h"

namespace embank {

// Removes what neither a namespace's shards nor its checkpoints need: the snapshots of deleted or
// failed checkpoints, replaced generations, and what an interrupted restore has left. No checkpoint
// or restore of the namespace may be running.
absl::Status RemoveUnusedFiles(Namespace& space, FileStore& files, const std::string& work_root);

// Removes the keys and files of the namespaces that are marked as dropped. The marks stay while a
// drive is left out, so that its files go when it is back.
absl::Status RemoveDroppedNamespaces(Storage& storage, const std::string& work_root);

}  // namespace embank
