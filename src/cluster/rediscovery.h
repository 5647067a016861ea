// Finds a shard's newest snapshot on the drives, when etcd has lost the pointer to it.

#pragma once

#include "embank/stored/catalog.pb.h"
#include "src/shard/shard.h"
#include "storage/pool/storage.h"

namespace embank {

// Returns `lost` with its snapshot and epoch filled in. Any snapshot will do whose journal is still
// there, committed or not. Unavailable: too few of the record's drives answer to tell.
absl::StatusOr<stored::ShardRecord> RediscoverShard(Storage& storage, const ShardAddress& address,
                                                    stored::ShardRecord lost);

}  // namespace embank
