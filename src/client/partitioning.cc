#include "src/client/partitioning.h"

#include "src/table/partition.h"

namespace embank {

std::vector<RouteRows> PartitionByRoute(const Routes& routes, const Piece& piece,
                                        std::span<const int64_t> ids, bool are_bags) {
  std::vector<RouteRows> by_route(routes.routes.size(), {piece});
  if (are_bags || by_route.size() == 1) return by_route;
  std::vector<std::vector<size_t>> picked(by_route.size());
  const auto shards = static_cast<uint32_t>(routes.route_of_shard.size());
  for (size_t row = piece.first_row; row < piece.first_row + piece.rows; ++row) {
    picked[routes.route_of_shard[ShardOf(ids[row], shards)]].push_back(row);
  }
  for (size_t route = 0; route < by_route.size(); ++route) {
    by_route[route].picked = std::move(picked[route]);
  }
  return by_route;
}

std::vector<size_t> BusyRoutes(const Routes& routes,
                               std::span<const std::vector<RouteRows>> partitioned) {
  std::vector<size_t> busy;
  for (size_t route = 0; route < routes.routes.size(); ++route) {
    const auto has_rows = [&](const std::vector<RouteRows>& by_route) {
      return by_route[route].rows() > 0;
    };
    if (std::ranges::any_of(partitioned, has_rows)) busy.push_back(route);
  }
  if (busy.empty()) busy.push_back(0);
  return busy;
}

}  // namespace embank
