#include "src/store/opening.h"

#include <algorithm>
#include <numeric>

#include "storage/base/status.h"

namespace embank {
namespace {

// Opening gives up after finding a working copy damaged this many times, since the disk must be
// bad.
constexpr int kOpenAttempts = 4;

}  // namespace

std::vector<absl::StatusOr<std::shared_ptr<Shard>>> OpenShards(
    const ShardContext& context, std::span<const WantedShard> wanted) {
  std::vector<absl::StatusOr<std::shared_ptr<Shard>>> shards(wanted.size());
  std::vector<size_t> left(wanted.size());
  std::iota(left.begin(), left.end(), 0);
  for (int attempt = 0; attempt < kOpenAttempts && !left.empty(); ++attempt) {
    std::vector<Shard::Opening> openings;
    std::vector<size_t> claimed;
    for (const size_t i : std::exchange(left, {})) {
      absl::StatusOr<Shard::Opening> opening =
          wanted[i].space->Claim(wanted[i].index, wanted[i].terms);
      if (opening.ok()) {
        opening->early = wanted[i].early;
        openings.push_back(*std::move(opening));
        claimed.push_back(i);
      } else if (context.drives.policy().is_shared) {
        shards[i] = opening.status();
      } else {
        std::ranges::fill(shards, opening.status());
        return shards;
      }
    }
    for (auto i = claimed.begin(); auto& shard : Shard::Open(context, openings)) {
      if (Shard::CallsForReopening(shard.status())) left.push_back(*i);
      shards[*i++] = std::move(shard);
    }
  }
  return shards;
}

absl::Status OpenAllShards(const ShardContext& context,
                           std::span<const std::shared_ptr<Namespace>> spaces) {
  std::vector<WantedShard> wanted;
  for (const auto& space : spaces) {
    for (const uint32_t index : space->all_shards()) wanted.push_back({space.get(), index});
  }
  const auto shards = OpenShards(context, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    RETURN_IF_ERROR(shards[i].status());
    wanted[i].space->local().Put(wanted[i].index, *shards[i]);
    // If this fails, the shard's next snapshot becomes urgent and removes the files.
    (*shards[i])->RemoveObsoleteFiles().IgnoreError();
  }
  for (const auto& space : spaces) {
    // What fails here, as on a full disk, is tried again in the background.
    space->SettleAllUpdates().IgnoreError();
    space->ForgetDroppedTables();
  }
  return absl::OkStatus();
}

}  // namespace embank
