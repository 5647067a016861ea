#include "src/table/partition.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace embank {

std::string ShardedName(absl::string_view basename, int64_t shard, int64_t shards) {
  return absl::StrFormat("%s-%05d-of-%05d", basename, shard, shards);
}

absl::StatusOr<Partition> Partition::Of(int64_t vocabulary_size, int64_t num_shards,
                                        int64_t shard_id, Layout layout) {
  if (num_shards < 1 || num_shards > vocabulary_size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "num_shards is %d; use a number from 1 to the vocabulary size, %d, so that no shard is "
        "empty",
        num_shards, vocabulary_size));
  }
  if (shard_id < 0 || shard_id >= num_shards) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shard_id is %d, but num_shards is %d; use a shard_id from 0 to %d",
                        shard_id, num_shards, num_shards - 1));
  }
  const int64_t least = vocabulary_size / num_shards;
  const int64_t longer = vocabulary_size % num_shards;
  const int64_t rows = least + (shard_id < longer ? 1 : 0);
  if (layout == Layout::kMod) return Partition{shard_id, num_shards, rows};
  return Partition{shard_id * least + std::min(shard_id, longer), 1, rows};
}

int64_t Partition::RowsUpTo(int64_t id) const {
  return id < first ? 0 : std::min(rows - 1, (id - first) / stride) + 1;
}

}  // namespace embank
