#include "src/checkpoint/pruning.h"

#include "absl/strings/match.h"

namespace embank {

v1::CheckpointList SelectForPruning(const v1::CheckpointList& all, size_t keep,
                                    absl::string_view prefix) {
  v1::CheckpointList selected;
  for (const v1::CheckpointInfo& checkpoint : all.checkpoints()) {
    if (absl::StartsWith(checkpoint.name(), prefix)) *selected.add_checkpoints() = checkpoint;
  }
  for (size_t kept = 0; kept < keep && !selected.checkpoints().empty(); ++kept) {
    selected.mutable_checkpoints()->RemoveLast();
  }
  return selected;
}

}  // namespace embank
