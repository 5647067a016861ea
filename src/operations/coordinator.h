// Makes an update all or nothing: as one journal record, or through the two phases of a
// transaction, or through the one phase that its caller asks for.

#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "src/operations/routing.h"
#include "src/store/store.h"

namespace embank {

class Coordinator {
 public:
  // Makes the call's changes under that request. Each attempt calls it anew.
  using ChangeMaker = std::function<ChangeSet(std::optional<RequestId>)>;

  // Checks the writer, the shards and the transaction of a call's first message.
  static absl::StatusOr<Coordinator> For(const Store& store, const Namespace& space,
                                         const v1::UpdateRequest& request,
                                         std::optional<ReplicaInfo> replica_info);

  // For each shard, whether the call is for it.
  const std::vector<bool>& shards() const { return shards_; }
  bool is_round() const { return replica_info_.has_value(); }
  bool is_commit() const { return is_commit_; }

  // The most memory that committing needs beyond that of the call's own message.
  uint64_t memory_bytes() const;

  // `touched` are the shards for which the changes have parts, in ascending order.
  absl::StatusOr<v1::UpdateResponse> Run(Owner::Shards touched, const ChangeMaker& make) const;

 private:
  Coordinator(const Store& store, const Namespace& space) : store_(&store), space_(&space) {}

  absl::Status TakeTransaction(const v1::UpdateRequest& request);

  // Each adds to `response` what it learns.
  absl::Status RunBothPhases(RequestId request, Owner::Shards shards, const ChangeMaker& make,
                             v1::UpdateResponse& response) const;
  absl::Status Prepare(ChangeSet changes, Owner::Shards shards,
                       const std::optional<Change::Transaction>& transaction,
                       v1::UpdateResponse& response) const;
  absl::Status Commit(RequestId request, Owner::Shards shards, v1::UpdateResponse& response) const;

  const Store* store_;
  const Namespace* space_;
  std::vector<bool> shards_;
  std::optional<RequestId> request_;  // In a transaction, that of its first message.
  std::optional<ReplicaInfo> replica_info_;
  std::optional<Change::Transaction> transaction_;  // Set if the caller runs the phases.
  bool is_commit_ = false;
  bool answers_early_ = false;
};

}  // namespace embank
