// The status page's map of drives, servers and shards.

#pragma once

#include "src/monitoring/html.h"

namespace embank {

struct Overview;

// The overview has a status.
Html StatusMap(const Overview& overview);

}  // namespace embank
