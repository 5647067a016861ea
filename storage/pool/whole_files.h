// Converts the files of a store that had a single drive.

#pragma once

#include "absl/status/status.h"
#include "storage/erasure/erasure_set.h"

namespace embank {

// Replaces each whole file of the shards on `drive`, which is one of the set's, by pieces. After an
// interruption it goes on where it has stopped. Nothing else may be written to the set until then.
absl::Status StripeWholeFiles(Drive& drive, ErasureSet& pieces);

}  // namespace embank
