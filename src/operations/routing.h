// Routes a call's reads and changes to the shards that own their ids.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "src/store/namespace.h"
#include "src/table/partition.h"

namespace embank {

// The most memory that work on `ids` rows of a table needs, apart from the messages. It covers
// routing the ids, and on each thread one shard's rows as they are fetched, cached and copied for a
// write-back.
uint64_t WorkingBytes(const Namespace& space, const Table& table, size_t ids);

// InvalidArgument: one message may not have this many ids, or this many features.
absl::Status CheckIdCount(size_t ids);
absl::Status CheckFeatureCount(size_t features);

// Returns, for each shard, whether `set` includes it. An empty set includes all shards.
absl::StatusOr<std::vector<bool>> ShardsIn(const Namespace& space, const v1::ShardSet& set);

// The indexes (*places*) of a list of ids, stably sorted by the ids' shards.
class ShardOrder {
 public:
  ShardOrder() = default;
  ShardOrder(std::span<const int64_t> ids, uint32_t shards);

  std::span<const uint32_t> places() const { return places_; }
  // The offset in places() at which a shard's indexes start.
  size_t start(uint32_t shard) const { return starts_[shard]; }
  std::span<const uint32_t> of(uint32_t shard) const {
    return places().subspan(starts_[shard], starts_[shard + 1] - starts_[shard]);
  }

 private:
  std::vector<uint32_t> places_;
  std::vector<uint32_t> starts_;
};

// One call's reads, of any number of tables.
class ReadSet {
 public:
  explicit ReadSet(const Namespace& space) : space_(space) {}

  // Asks for one row for each id, in the order of the ids, so `read.places` is not used.
  // `read.found` is set to 1 for the ids that have a stored row. The output arrays must stay valid
  // until Run returns.
  void Add(const Table& table, const RowRead& read);

  // Returns whether other servers were asked.
  absl::StatusOr<bool> Run();

 private:
  // One table's ids sorted by shard. `order` has their original indexes.
  struct Sorted {
    const Table* table;
    ShardOrder order;
    std::vector<int64_t> ids;
  };

  const Namespace& space_;
  std::deque<Sorted> sorted_;
  std::vector<Owner::Read> reads_;
};

// One call's changes: one for each shard of a namespace.
class ChangeSet {
 public:
  struct Outcome {
    int64_t evicted_rows = 0;
    bool forwarded = false;
    Votes votes;
  };

  ChangeSet(const Namespace& space, std::optional<RequestId> request, std::optional<int64_t> step);

  // Has `make` build all of a shard's parts later; see Owner::Write::make_parts.
  void DeferParts(uint32_t shard, size_t ids, std::function<std::vector<Change::Part>()> make) {
    writes_[shard].ids = ids;
    writes_[shard].make_parts = std::move(make);
  }

  // Starts a part like `model` in every shard that owns one of the `ids` expected for it.
  void StartPart(const Change::Part& model, std::span<const int64_t> ids);
  // The part that the last StartPart began in the shard that owns `id`. The id must have been
  // passed to that StartPart.
  Change::Part& PartFor(int64_t id) {
    return writes_[ShardOf(id, space_.shard_count())].change.parts.back();
  }

  // Applies the changes that have parts, with one Owner::Apply for each server.
  absl::StatusOr<Outcome> Apply() &&;
  // For a single server: the same with LocalShards::ApplyWithoutWaiting.
  absl::Status ApplyWithoutWaiting() &&;
  // Prepares the changes of these shards, including changes that have no parts, or with
  // `replica_info` adds them to their rounds. Only a round may lack a transaction. Aborted: the
  // writer has expired, and the update will not take effect.
  absl::StatusOr<Outcome> Prepare(Owner::Shards shards,
                                  const std::optional<Change::Transaction>& transaction,
                                  const std::optional<ReplicaInfo>& replica_info) &&;

 private:
  // A shard takes a writer's request for proof that its earlier ones are applied. So those that the
  // caller has given up must be decided first.
  absl::Status SettleEarlierRequests() const;

  std::vector<uint32_t> ShardsWithParts() const;
  std::vector<Owner::Write> TakeWrites(Owner::Shards shards);

  const std::optional<RequestId> request_;
  const Namespace& space_;
  std::vector<Owner::Write> writes_;  // By shard.
};

}  // namespace embank
