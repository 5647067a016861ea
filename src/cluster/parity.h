// A cluster's parity: how it is chosen and changed, and when it protects less than it seems to.

#pragma once

#include <optional>
#include <string>

#include "src/cluster/options.h"
#include "src/cluster/view.h"

namespace embank {

// The record of a new cluster, without its id. The options must give its number of servers.
absl::StatusOr<stored::ClusterRecord> NewClusterRecord(const NodeOptions& options);

// Commits another parity, with as many data pieces as suit the servers in use. The servers take it
// up with their next views. InvalidArgument: there are too few servers for it. FailedPrecondition:
// a server is down. Unavailable: a shard has yet to be recovered.
absl::Status CommitParity(Catalog& catalog, const ClusterView& view, int parity);

// Clears ClusterRecord.former_parity once no shard needs a journal that has less parity.
absl::Status ForgetFormerParity(Catalog& catalog, const ClusterView& view);

// Why the cluster would not survive what its operator may expect it to.
std::optional<std::string> FindWeakness(const ClusterView& view);

}  // namespace embank
