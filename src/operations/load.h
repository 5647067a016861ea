// The Load call, apart from how it travels.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/store/store.h"
#include "src/table/partition.h"

namespace embank {

// From its first valid rows until Finish succeeds, the catalog lists the load as partial.
class Load {
 public:
  // Checks the header. Changes nothing. The store outlives the result.
  static absl::StatusOr<Load> Begin(const Store& store, const v1::LoadRequest::Header& header);

  // What `rows` and Add take, at most.
  uint64_t MemoryBytesFor(const v1::Rows& rows) const;

  // Applies the rows of the next message. Invalid rows change nothing.
  absl::Status Add(const v1::Rows& rows);

  // Checks that all rows have come, puts them on the disk and lifts the mark.
  absl::Status Finish();

  int64_t rows_added() const { return rows_added_; }

 private:
  explicit Load(const Store& store) : store_(&store) {}

  // The ids of a message's rows.
  absl::StatusOr<std::vector<int64_t>> IdsOf(const v1::Rows& rows) const;
  // For the weights and each slot, the message's values; null for a slot that is left out.
  absl::StatusOr<std::vector<const float*>> ValuesOf(const v1::Rows& rows,
                                                     std::span<const int64_t> ids) const;
  absl::Status MarkPartial(int64_t first_id);
  // The weights that the load has of each row.
  size_t dim() const { return columns_ ? columns_->count : table_->dim(); }

  const Store* store_;
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  v1::TableRef ref_;
  std::optional<Partition> partition_;
  std::optional<Columns> columns_;  // Unset if the load has them all.
  std::string description_;         // How the catalog lists the load.
  std::optional<RequestId> next_request_;
  int64_t rows_expected_ = 0;
  int64_t rows_added_ = 0;
  bool marked_ = false;
};

}  // namespace embank
