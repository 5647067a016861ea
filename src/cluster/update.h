// The Update call, apart from how it travels.

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "src/cluster/store.h"

namespace embank {

class ChangeSet;

class Update {
 public:
  // Checks all of `request`, which must outlive the result. Changes nothing.
  static absl::StatusOr<Update> Plan(const Store& store, const v1::UpdateRequest& request);

  // What the request and Run take, at most.
  uint64_t memory_bytes() const { return memory_bytes_; }
  size_t ids() const { return ids_; }

  // Returns when the update may be acknowledged. Errors are those of ChangeSet::Commit.
  absl::Status Run() const;

 private:
  // The features that name one table.
  struct Group {
    std::shared_ptr<const Table> table;
    float learning_rate = 0;
    std::vector<std::span<const int64_t>> ids;
    std::vector<const v1::UpdateRequest::Feature*> features;
  };

  absl::Status Add(const std::shared_ptr<const Table>& table,
                   const v1::UpdateRequest::Feature& feature, std::span<const float> rates_by_tag);
  static absl::Status Route(const Group& group, ChangeSet& changes);

  std::shared_ptr<Namespace> space_;
  RequestId request_;
  std::optional<int64_t> step_;
  std::map<uint32_t, Group> groups_;  // By table number.
  size_t ids_ = 0;
  uint64_t memory_bytes_ = 0;
};

}  // namespace embank
