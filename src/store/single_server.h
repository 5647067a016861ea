// The Cluster of a store that has no other servers.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "src/store/cluster.h"
#include "storage/catalog/catalog.h"

namespace embank {

// A single server needs no lease, has no peers to announce edits to, and keeps its id and the basis
// of its writer numbers in the store's own catalog. This function increments the count of the
// store's openings there, and creates the store if the catalog is empty.
absl::StatusOr<std::unique_ptr<Cluster>> OpenSingleServer(Catalog& catalog);

}  // namespace embank
