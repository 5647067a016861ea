// The server's side of copying a checkpoint out and bringing a copy back. The caller opens the
// locations; the server only ever sees bytes.

#pragma once

#include <string>

#include "absl/time/time.h"
#include "src/store/store.h"

namespace embank {

// These follow the RPCs of the same names.
absl::StatusOr<v1::FileChunk> ReadCheckpoint(const Store& store,
                                             const v1::ReadCheckpointRequest& request);
// A part without data only asks whether the server has the file up to its offset, and is
// FailedPrecondition if not. A token's files are removed after six hours without use, and at once
// if they fill the disk.
absl::Status StageCheckpoint(const Store& store, const v1::StageCheckpointRequest& request);

// Tokens whose upper 32 bits are the same, and not zero, have the same key, so that one restore can
// take over the files of another.
uint64_t StagingKey(uint64_t token);

// The local folder of the files staged under all tokens with this one's key. It has a folder for
// each shard, named by its index.
std::string StagingFolder(const Store& store, uint64_t token);

// Removes such a folder if nothing in it has been written, asked for or linked since `time`.
// Returns whether the folder is gone.
bool RemoveIfUnusedSince(const std::string& staging_folder, absl::Time time);

}  // namespace embank
