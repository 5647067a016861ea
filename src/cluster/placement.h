// Which server is to have each shard of a namespace.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace embank {

// Gives all `servers` the same number of shards, within one, and moves as few as can be. `owners`
// has for each shard the server that has it or last had it, if any. `salt` decides who gets one
// more, so that small namespaces do not all crowd the same servers. With no servers, nothing
// changes.
//
// Every server works this out for itself. The result stays the same while it is carried out.
std::vector<std::string> PlaceShards(std::vector<std::string> owners,
                                     std::vector<std::string> servers, uint64_t salt);

}  // namespace embank
