// The Load call, independent of its transport.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/operations/routing.h"
#include "src/store/store.h"
#include "src/table/partition.h"

namespace embank {

// The catalog lists the load as partial from its first valid rows until Finish succeeds.
class Load {
 public:
  // Checks the header, and changes nothing. `store` must outlive the result.
  static absl::StatusOr<Load> Begin(const Store& store, const v1::LoadRequest::Header& header);

  // For the rows of a MergeChanges, which are one message with this request. It is never listed as
  // partial, and needs no Finish.
  static Load ForMerge(const Store& store, std::shared_ptr<Namespace> space,
                       std::shared_ptr<const Table> table, RequestId request);

  // The most memory that `rows` and a call of Add for them need.
  uint64_t MemoryBytesFor(const v1::Rows& rows) const;

  // Applies the rows of the next message. Invalid rows change nothing.
  absl::Status Add(const v1::Rows& rows);

  // Checks the rows of the next message, and returns their ids and the changes that load them.
  absl::StatusOr<ChangeSet> Plan(const v1::Rows& rows, std::vector<int64_t>& ids);

  // Checks that all rows have arrived, syncs them to the disk, and removes the load from the
  // catalog's list of partial loads.
  absl::Status Finish();

  int64_t rows_added() const { return rows_added_; }

 private:
  explicit Load(const Store& store) : store_(&store) {}

  // The ids of a message's rows.
  absl::StatusOr<std::vector<int64_t>> IdsOf(const v1::Rows& rows) const;
  // Pointers to the message's weights and to each of its slots. Null for a slot that is left out.
  absl::StatusOr<std::vector<const float*>> ValuesOf(const v1::Rows& rows,
                                                     std::span<const int64_t> ids) const;
  absl::Status MarkPartial(int64_t first_id);
  // How many weights of each row the load sets.
  size_t dim() const { return columns_ ? columns_->count : table_->dim(); }

  const Store* store_;
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  v1::TableRef ref_;
  std::optional<Partition> partition_;
  std::optional<Columns> columns_;  // Unset if the load sets all columns.
  std::string description_;         // How the catalog lists the load.
  std::optional<RequestId> next_request_;
  int64_t rows_expected_ = 0;
  int64_t rows_added_ = 0;
  bool marked_ = false;
  bool is_merge_ = false;
};

}  // namespace embank
