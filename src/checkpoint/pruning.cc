#include "src/checkpoint/pruning.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"

namespace embank {

v1::CheckpointList SelectForPruning(const v1::CheckpointList& all, size_t keep,
                                    absl::string_view prefix) {
  std::vector<int> indexes;
  for (int index = 0; index < all.checkpoints_size(); ++index) {
    if (absl::StartsWith(all.checkpoints(index).name(), prefix)) indexes.push_back(index);
  }
  std::ranges::sort(indexes, {}, [&](int index) {
    const v1::CheckpointInfo& checkpoint = all.checkpoints(index);
    return std::tuple(!checkpoint.abandoned(), checkpoint.name() == all.current(), index);
  });
  indexes.resize(indexes.size() - std::min(keep, indexes.size()));
  std::ranges::sort(indexes);
  v1::CheckpointList selected;
  for (const int index : indexes) *selected.add_checkpoints() = all.checkpoints(index);
  return selected;
}

}  // namespace embank
