// Decides which server should own each shard of a namespace.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace embank {

// Returns the server for each shard. The servers' numbers of shards differ by at most one, and as
// few shards as possible move. `owners` has, for each shard, its current or last owner, if any.
// `salt` decides which servers get an extra shard, so that small namespaces do not all end up on
// the same servers. If `servers` is empty, returns `owners`.
//
// Every server computes this for itself. The result does not change while the moves that it calls
// for are carried out.
std::vector<std::string> PlaceShards(std::vector<std::string> owners,
                                     std::vector<std::string> servers, uint64_t salt);

// Returns the *standby* of each shard: the server that PlaceShards would give it to if its owner
// died. It is empty if there is no other server.
std::vector<std::string> PlaceStandbys(const std::vector<std::string>& owners,
                                       const std::vector<std::string>& servers, uint64_t salt);

}  // namespace embank
