// Decides what `prune` deletes, for a server's checkpoints and for copies alike.

#pragma once

#include <cstddef>

#include "absl/strings/string_view.h"
#include "embank/v1/checkpoint.pb.h"

namespace embank {

// Of the checkpoints whose names start with `prefix`, returns all but `keep`. It spares the current
// one first, then the newest that are not abandoned, and then the newest of the rest. Both `all`
// and the result are ordered oldest first.
v1::CheckpointList SelectForPruning(const v1::CheckpointList& all, size_t keep,
                                    absl::string_view prefix);

}  // namespace embank
