// Removes the files that the catalog no longer needs.
//
// A commit that reported a failure may take effect all the same, and may need files that the
// catalog does not seem to. So nothing is removed here until a commit of its own has succeeded that
// rules out any such commit.

#pragma once

#include <string>

#include "src/store/namespace.h"
#include "storage/pool/storage.h"

namespace embank {

// If a restore is building a generation, adds to the draft the changes that cancel it.
absl::Status AbandonRestore(Catalog& catalog, Namespace::Draft& draft);

// Removes what neither a namespace's shards nor its checkpoints need: the snapshots of deleted or
// failed checkpoints, replaced generations, and what an interrupted restore has left. A checkpoint
// or restore of the namespace that is running fails.
absl::Status RemoveUnusedFiles(Namespace& space, Storage& storage);

// Removes the keys and files of the namespaces that are marked as dropped, except those that
// another server is still building. The marks stay while a drive is left out, so that its files go
// when it is back.
absl::Status RemoveDroppedNamespaces(Storage& storage, const Cluster& cluster);

// Removes the working copies of all generations but those that `spaces` gives. That is asked once
// the folders have been listed, so a generation that comes meanwhile keeps its own.
using NamespaceSource = absl::FunctionRef<std::vector<std::shared_ptr<Namespace>>()>;
absl::Status RemoveOtherWorkingCopies(NamespaceSource spaces, const std::string& work_root);

}  // namespace embank
