// Which checkpoints the live tables of a namespace descend from.

#pragma once

#include <vector>

#include "embank/stored/catalog.pb.h"

namespace embank {

// The checkpoints of `space` in their order, with `abandoned` and `current` filled in.
v1::CheckpointList ListWithDescent(const stored::NamespaceRecord& space,
                                   const std::vector<stored::CheckpointRecord>& checkpoints);

// Makes `next` descend from the checkpoint that it is restored from. `kept` are the checkpoints
// that the namespace has.
void DescendFrom(const stored::CheckpointRecord& restored,
                 const std::vector<stored::CheckpointRecord>& kept, stored::NamespaceRecord& next);

}  // namespace embank
