// Finds a shard's newest snapshot on the drives, when etcd has lost the pointer to it.

#pragma once

#include "embank/stored/catalog.pb.h"
#include "src/shard/shard.h"
#include "storage/pool/storage.h"

namespace embank {

// Returns `lost` with its snapshot and epoch filled in. A snapshot is usable if the journal after
// it still exists, whether or not the snapshot was committed. `pinned` are the manifests that
// checkpoints keep, and `parity` is the least that its journal may have. Unavailable: too few of
// the drives that `lost` lists answer to be sure of the result.
absl::StatusOr<stored::ShardRecord> RediscoverShard(Storage& storage, const ShardAddress& address,
                                                    const std::set<std::string>& pinned,
                                                    stored::ShardRecord lost, int parity);

}  // namespace embank
