// Claims and opens shards, of any namespaces, with one reading of each journal.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "src/store/namespace.h"

namespace embank {

struct WantedShard {
  const Namespace* space = nullptr;
  uint32_t index = 0;
  ClaimTerms terms;
  EarlyReplay* early = nullptr;  // See Shard::Opening.
};

// As Shard::Open. The caller must add each shard to its namespace's local().
std::vector<absl::StatusOr<std::shared_ptr<Shard>>> OpenShards(const ShardContext& context,
                                                               std::span<const WantedShard> wanted);

// For a single server: opens all shards of these namespaces and adds them, or none.
absl::Status OpenAllShards(const ShardContext& context,
                           std::span<const std::shared_ptr<Namespace>> spaces);

}  // namespace embank
