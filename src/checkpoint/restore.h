// The RestoreCheckpoint call, once its namespaces are locked.

#pragma once

#include <string>

#include "src/checkpoint/progress.h"
#include "src/store/store.h"

namespace embank {

// A copy's files are those staged under `staging_id`. A checkpoint with job files that comes from a
// copy or from another namespace is also added to those of `into`.
absl::Status RestoreInto(const std::string& into, Store& store,
                         const v1::RestoreCheckpointRequest& request, uint64_t staging_id,
                         ShardProgress::Reporter report);

}  // namespace embank
