// The Update and UpdateInRound calls, independent of their transport.

#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "src/operations/coordinator.h"
#include "src/store/store.h"
#include "src/table/bags.h"

namespace embank {

class StepBuilder;

class Update {
 public:
  // Checks all of `request`, which must outlive the result. Changes nothing.
  static absl::StatusOr<Update> Plan(const Store& store, const v1::UpdateRequest& request);

  // Like Plan, for one replica's update in a round. The first of `messages` is the request, and the
  // others only add features to it. `abandoned` tells whether the caller has stopped waiting.
  static absl::StatusOr<Update> PlanRound(const Store& store,
                                          const std::deque<v1::RoundRequest>& messages,
                                          std::function<bool()> abandoned);

  // The most memory that the request and Run need.
  uint64_t memory_bytes() const { return memory_bytes_; }
  size_t ids() const { return ids_; }

  // Returns when the update may be acknowledged, or gets a receipt. Errors are those of
  // Owner::Apply and JoinRound.
  absl::StatusOr<v1::UpdateResponse> Run() const;

 private:
  struct Feature {
    const v1::UpdateRequest::Feature* message;
    std::span<const int64_t> ids;
    std::span<const uint32_t> counts;
    std::optional<Bags> bags;
  };
  // A feature's ids sorted by shard. For a feature with bags, `ids` holds the ids without the
  // padding, and `shares` holds each id's bag and its share in that bag.
  struct Partitioned {
    ShardOrder order;
    std::vector<int64_t> ids;
    std::vector<std::pair<uint32_t, float>> shares;
  };
  // The features that name one table.
  struct Group {
    std::shared_ptr<const Table> table;
    float learning_rate = 0;
    std::vector<size_t> features;  // Indexes into `features_`.
  };

  // Begin reads everything but the features from a call's first message. AddFeatures is then called
  // for each message.
  absl::Status Begin(const Store& store, const v1::UpdateRequest& request,
                     std::optional<ReplicaInfo> replica_info = std::nullopt);
  absl::Status AddFeatures(const v1::UpdateRequest& request);
  absl::Status Add(const std::shared_ptr<const Table>& table,
                   const v1::UpdateRequest::Feature& message);
  absl::StatusOr<v1::UpdateResponse> Coordinate() const;
  std::vector<Partitioned> PartitionByShard() const;
  // How many of the group's ids go to `shard`, or nullopt if the shard gets no part for that table.
  std::optional<size_t> IdsFor(uint32_t shard, const Group& group,
                               std::span<const Partitioned> partitioned) const;
  std::vector<Change::Part> PartsFor(uint32_t shard,
                                     std::span<const Partitioned> partitioned) const;
  static void AddToBuilder(uint32_t shard, const Feature& feature, const Partitioned& partitioned,
                           size_t dim, StepBuilder& builder);

  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Coordinator> coordinator_;  // Null if there is nothing to do.
  std::shared_ptr<ServerJournal> earlier_journal_;  // Set if the request has a receipt.
  uint64_t earlier_position_ = 0;
  std::span<const float> rates_by_tag_;
  std::optional<int64_t> step_;
  std::vector<Feature> features_;
  std::map<uint32_t, Group> groups_;  // By table number.
  size_t ids_ = 0;
  uint64_t memory_bytes_ = 0;
};

}  // namespace embank
