// The MergeChanges call, independent of its transport.

#pragma once

#include <memory>

#include "src/store/store.h"

namespace embank {

class Merge {
 public:
  // Finds the table, and changes nothing. `store` and `request` must outlive the result.
  static absl::StatusOr<Merge> Plan(const Store& store, const v1::MergeChangesRequest& request);

  // The most memory that the request and Run need.
  uint64_t memory_bytes() const;

  // Invalid input changes nothing.
  absl::Status Run() const;

 private:
  Merge(const Store& store, const v1::MergeChangesRequest& request)
      : store_(&store), request_(&request) {}

  // The request with the sequence number that is `offset` after the caller's.
  RequestId RequestAt(uint64_t offset) const { return {first_.writer, first_.sequence + offset}; }
  absl::Status Evict(std::span<const int64_t> ids) const;
  absl::Status StoreSource() const;
  absl::Status CheckIsLastMerger() const;

  const Store* store_;
  const v1::MergeChangesRequest* request_;
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  RequestId first_;
};

}  // namespace embank
