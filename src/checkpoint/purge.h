// The Purge call, once its rows are evicted.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "src/store/store.h"

namespace embank {

// Removes the bytes of the evicted ids' rows from the live store, and returns the names of the
// checkpoints whose files have one of them. No checkpoint of the namespace may be taken or deleted
// meanwhile.
absl::StatusOr<std::vector<std::string>> EraseRows(Store& store, Namespace& space,
                                                   const stored::TableRecord& table,
                                                   std::span<const int64_t> ids);

}  // namespace embank
