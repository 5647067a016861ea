// Checkpoints for the metrics port, which has to answer while etcd does not.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "embank/v1/checkpoint.pb.h"

namespace embank {

class Namespace;
class Node;

// In the order in which they were committed. A cluster's are those that `node` last saw; for a
// single server it is null.
absl::StatusOr<std::vector<v1::CheckpointInfo>> KnownCheckpoints(const Namespace& space,
                                                                 const Node* node);

}  // namespace embank
