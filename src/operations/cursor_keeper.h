// The cursors of one Retrieve of changes.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/store/namespace.h"

namespace embank {

// The next cursor has the versions from before any row is read, so a change that the retrieve
// misses is in the next one.
class CursorKeeper {
 public:
  // `request` has a since_cursor. InvalidArgument: it is no cursor of this table. OutOfRange: the
  // table's history does not lead from it to the present.
  static absl::StatusOr<CursorKeeper> Begin(std::shared_ptr<const Namespace> space,
                                            std::shared_ptr<const TableEntry> entry,
                                            const v1::RetrieveRequest& request);

  // The version after which a shard's changes are wanted. nullopt: all rows are.
  std::optional<uint64_t> since(uint32_t shard) const;

  // Makes sure that no crash can take back what has been read so far, and returns the next cursor.
  absl::StatusOr<std::string> Settle() const;

 private:
  absl::StatusOr<std::vector<ShardVersion>> Versions(bool durable) const;
  absl::StatusOr<stored::Cursor> Check(const std::string& text) const;

  std::shared_ptr<const Namespace> space_;
  std::shared_ptr<const TableEntry> entry_;
  std::vector<ShardVersion> at_start_;
  std::optional<stored::Cursor> since_;
  stored::Cursor next_;  // Without its leads.
};

}  // namespace embank
