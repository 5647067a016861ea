// Maps ids to the shards that store a table, and to the partitions in which a TPU sees it.

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embank {

// SplitMix64's finalizer. Part of the stored format, through ShardOf.
constexpr uint64_t MixId(int64_t id) {
  auto x = static_cast<uint64_t>(id);
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The shard that stores an id, in every table of a namespace.
constexpr uint32_t ShardOf(int64_t id, uint32_t shards) {
  // The usual counts need no division, which would take longer than the hash.
  return (shards & (shards - 1)) == 0 ? MixId(id) & (shards - 1) : MixId(id) % shards;
}

// TensorFlow's ShardedFilename.
std::string ShardedName(absl::string_view basename, int64_t shard, int64_t shards);

enum class Layout : uint8_t { kDiv, kMod };

// The ids that one TPU host holds: first, first + stride, and so on.
struct Partition {
  int64_t first = 0;
  int64_t stride = 1;
  int64_t rows = 0;

  // InvalidArgument: there is no such partition, or one of them would be empty.
  static absl::StatusOr<Partition> Of(int64_t vocabulary_size, int64_t num_shards, int64_t shard_id,
                                      Layout layout);

  int64_t IdAt(int64_t row) const { return first + row * stride; }

  // The partition without its first `skipped` rows.
  Partition After(int64_t skipped) const {
    return skipped < rows ? Partition{IdAt(skipped), stride, rows - skipped} : Partition{};
  }

  // How many of the ids are at most `id`.
  int64_t RowsUpTo(int64_t id) const;
};

}  // namespace embank
