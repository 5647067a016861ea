// Takes a call's rows to the shards that own them.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "src/cluster/namespace.h"
#include "src/table/partition.h"

namespace embank {

// The most memory that work on `ids` rows of a table takes, apart from the messages: routing,
// and one shard's share at a time being fetched, cached and copied for a write-back.
uint64_t WorkingBytes(const Namespace& space, const Table& table, size_t ids);

// InvalidArgument: a message with this many is past the limit.
absl::Status CheckIdCount(size_t ids);
absl::Status CheckFeatureCount(size_t features);

// Fills `out` with one row for each id, in order. Unless `found` is empty, it gets a 1 for each id
// that has a stored row, and a 0 for the others.
absl::Status ReadRows(const Namespace& space, const Table& table, RowRead::Kind kind,
                      std::span<const int64_t> ids, std::span<float> out,
                      std::span<uint8_t> found = {});

// One call's changes: one for each shard of a namespace.
class ChangeSet {
 public:
  ChangeSet(const Namespace& space, RequestId request, std::optional<int64_t> step);

  // Starts a part like `model` in every shard that owns one of the `ids` expected for it.
  void StartPart(const Change::Part& model, std::span<const std::span<const int64_t>> ids);

  // The part that StartPart began in the shard that owns `id`, one of those expected.
  Change::Part& PartFor(int64_t id) {
    return changes_[ShardOf(id, static_cast<uint32_t>(changes_.size()))].parts.back();
  }

  // Applies the changes, and returns when they may be acknowledged. Aborted: the writer has
  // expired, and nothing was applied. Any other error says that some shards may have theirs.
  absl::Status Commit() &&;

 private:
  const Namespace& space_;
  std::vector<Change> changes_;
};

}  // namespace embank
