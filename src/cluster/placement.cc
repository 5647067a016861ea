#include "src/cluster/placement.h"

#include <algorithm>
#include <map>
#include <set>

#include "src/table/partition.h"
#include "storage/base/checksum.h"

namespace embank {

std::vector<std::string> PlaceShards(std::vector<std::string> owners,
                                     std::vector<std::string> servers, uint64_t salt) {
  if (servers.empty()) return owners;
  const auto share = static_cast<int64_t>(owners.size() / servers.size());
  const size_t extras = owners.size() % servers.size();
  std::map<std::string, int64_t> counts;
  for (const std::string& owner : owners) ++counts[owner];
  const auto lot = [&](const std::string& name) {
    return std::pair(MixId(static_cast<int64_t>(salt + Crc32c(name))), name);
  };
  // Servers that already have more than the even share get the extra shards first, which saves
  // moves.
  std::ranges::sort(servers, {}, [&](const std::string& name) {
    return std::pair(counts[name] <= share, lot(name));
  });
  std::map<std::string, int64_t> room;
  for (size_t rank = 0; rank < servers.size(); ++rank)
    room[servers[rank]] = share + (rank < extras ? 1 : 0);

  std::vector<std::string*> homeless;
  for (std::string& owner : owners) {
    if (room[owner] > 0) {
      --room[owner];
    } else {
      homeless.push_back(&owner);
    }
  }
  std::ranges::sort(servers, {}, lot);
  auto taker = servers.begin();
  for (std::string* owner : homeless) {
    while (room[*taker] == 0) ++taker;
    --room[*owner = *taker];
  }
  return owners;
}

std::vector<std::string> PlaceStandbys(const std::vector<std::string>& owners,
                                       const std::vector<std::string>& servers, uint64_t salt) {
  std::vector<std::string> standbys(owners.size());
  for (const std::string& dead : std::set(owners.begin(), owners.end())) {
    std::vector<std::string> others = servers;
    std::erase(others, dead);
    if (others.empty()) continue;
    const std::vector<std::string> after = PlaceShards(owners, std::move(others), salt);
    for (size_t shard = 0; shard < owners.size(); ++shard) {
      if (owners[shard] == dead) standbys[shard] = after[shard];
    }
  }
  return standbys;
}

}  // namespace embank
