#include "src/server/known_checkpoints.h"

#include <algorithm>

#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "src/cluster/node.h"
#include "storage/base/status.h"

namespace embank {
namespace {

absl::StatusOr<std::vector<stored::CheckpointRecord>> InView(const Namespace& space,
                                                             const ClusterView& view) {
  std::vector<Catalog::Entry> entries = view.image->Under(layout::CheckpointKeys(space.uid()));
  std::ranges::sort(entries, {}, &Catalog::Entry::revision);
  return ParseEntries<stored::CheckpointRecord>(entries);
}

}  // namespace

absl::StatusOr<std::vector<v1::CheckpointInfo>> KnownCheckpoints(const Namespace& space,
                                                                 const Node* node) {
  ASSIGN_OR_RETURN(const std::vector<stored::CheckpointRecord> records,
                   node != nullptr ? InView(space, *node->view()) : space.checkpoints());
  std::vector<v1::CheckpointInfo> infos(records.size());
  std::ranges::transform(records, infos.begin(), &stored::CheckpointRecord::info);
  return infos;
}

}  // namespace embank
