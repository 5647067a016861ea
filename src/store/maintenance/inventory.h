// Which files on the drives a store needs.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "src/store/namespace.h"

namespace embank {

// Sizes by path. Manifests count as empty.
using Inventory = std::map<std::string, uint64_t>;

// The files of the local shards' newest snapshots, and those shards' share of the checkpoints',
// pending ones included. What is stored after the call began may be left out, and so are the files
// of a manifest that cannot be read; that manifest is listed.
absl::StatusOr<Inventory> TakeInventory(const std::vector<std::shared_ptr<Namespace>>& spaces,
                                        FileStore& files);

}  // namespace embank
