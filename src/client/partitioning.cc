#include "src/client/partitioning.h"

#include <future>

#include "src/table/partition.h"

namespace embank {

std::vector<Hand> Deal(const Routes& routes, const Piece& piece, std::span<const int64_t> ids,
                       bool are_bags) {
  std::vector<Hand> hands(routes.routes.size(), {piece});
  if (are_bags || hands.size() == 1) return hands;
  std::vector<std::vector<size_t>> picked(hands.size());
  const auto shards = static_cast<uint32_t>(routes.route_of_shard.size());
  for (size_t row = piece.first_row; row < piece.first_row + piece.rows; ++row) {
    picked[routes.route_of_shard[ShardOf(ids[row], shards)]].push_back(row);
  }
  for (size_t route = 0; route < hands.size(); ++route) {
    hands[route].picked = std::move(picked[route]);
  }
  return hands;
}

std::vector<size_t> BusyRoutes(const Routes& routes, std::span<const std::vector<Hand>> dealt) {
  std::vector<size_t> busy;
  for (size_t route = 0; route < routes.routes.size(); ++route) {
    const auto has_rows = [&](const std::vector<Hand>& hands) { return hands[route].rows() > 0; };
    if (std::ranges::any_of(dealt, has_rows)) busy.push_back(route);
  }
  if (busy.empty()) busy.push_back(0);
  return busy;
}

absl::Status CallAll(size_t count, absl::FunctionRef<absl::Status(size_t)> call) {
  std::vector<std::future<absl::Status>> others;
  others.reserve(count);
  for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, call, i));
  absl::Status status = call(0);
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace embank
