// The Evict call, independent of its transport.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "src/store/store.h"

namespace embank {

// Works through a table in batches, or *stretches*. For each, it finds the ids to evict and commits
// a change that lists them. An eviction by step skips the ids that an update has touched since they
// were found. No lock is held between two stretches.
class Evict {
 public:
  // Checks all of `request`, and changes nothing. `store` must outlive the result.
  static absl::StatusOr<Evict> Begin(const Store& store, const v1::EvictRequest& request);

  // The most memory that one call of Next needs.
  uint64_t memory_bytes() const;

  // Evicts the next stretch, and returns how many rows it removed.
  absl::StatusOr<int64_t> Next();

  bool done() const { return passes_.empty(); }

 private:
  // A pass over one kind of entry. It scans `shard`, or goes through `listed_` if `shard` is unset.
  struct Pass {
    RowKind kind = RowKind::kRow;
    std::optional<uint32_t> shard;
    int64_t next = 0;  // The next id to scan, or the next index into `listed_`.
  };

  explicit Evict(const Store& store) : store_(&store) {}

  // Puts the ids of the next stretch into `part`, and advances the pass.
  absl::Status Choose(Change::Part& part);
  size_t ids_per_stretch() const;

  const Store* store_;
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  int64_t before_step_ = 0;
  int64_t history_steps_ = 0;
  std::vector<int64_t> listed_;
  std::vector<Pass> passes_;  // Processed from back to front.
};

}  // namespace embank
