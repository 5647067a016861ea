// The server's side of copying a checkpoint out and bringing a copy back. The caller opens the
// locations; the server only ever sees bytes.

#pragma once

#include <string>

#include "src/store/store.h"

namespace embank {

// These follow the RPCs of the same names.
absl::StatusOr<v1::FileChunk> ReadCheckpoint(const Store& store,
                                             const v1::ReadCheckpointRequest& request);
absl::Status StageCheckpoint(const Store& store, const v1::StageCheckpointRequest& request);

// The local folder of the files staged under a token. It has a folder for each shard, named by its
// index.
std::string StagingFolder(const Store& store, uint64_t token);

}  // namespace embank
