// The Evict call, apart from how it travels.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "src/store/store.h"

namespace embank {

// Works through a table a stretch at a time. Each stretch is a change that names the ids found, and
// that spares those which an update has touched since. It holds no lock in between.
class Evict {
 public:
  // Checks all of `request`. Changes nothing. The store outlives the result.
  static absl::StatusOr<Evict> Begin(const Store& store, const v1::EvictRequest& request);

  // What one Next takes, at most.
  uint64_t memory_bytes() const;

  // Returns how many rows the next stretch lost.
  absl::StatusOr<int64_t> Next();

  bool done() const { return passes_.empty(); }

 private:
  // One kind of entry in one shard, or the listed ids of one kind.
  struct Pass {
    RowKind kind = RowKind::kRow;
    std::optional<uint32_t> shard;
    int64_t next = 0;  // An id, or a place in the list.
  };

  explicit Evict(const Store& store) : store_(&store) {}

  // Gives `part` the ids of the next stretch, and moves on.
  absl::Status Choose(Change::Part& part);
  size_t ids_per_stretch() const;

  const Store* store_;
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  int64_t before_step_ = 0;
  int64_t history_steps_ = 0;
  std::vector<int64_t> listed_;
  std::vector<Pass> passes_;  // The last is next.
};

}  // namespace embank
