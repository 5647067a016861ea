// Which files on the drives a store needs.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "src/store/namespace.h"

namespace embank {

struct Inventory {
  // By path, what a manifest says of each table file. For a manifest itself the entry is empty.
  using Files = std::map<std::string, SnapshotFile>;

  Files files;
  // Why a manifest that may well be intact could not be read. The store may then need further
  // files.
  absl::Status gap;
};

inline bool IsManifest(const SnapshotFile& entry) { return entry.identity().empty(); }

// The files of the local shards' newest snapshots, and those shards' share of the checkpoints',
// pending ones included. What is stored after the call began may be left out, and so are the files
// of a manifest that cannot be read; that manifest is listed.
absl::StatusOr<Inventory> TakeInventory(const std::vector<std::shared_ptr<Namespace>>& spaces,
                                        FileStore& files);

}  // namespace embank
