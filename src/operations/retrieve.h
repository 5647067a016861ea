// The Retrieve call, independent of its transport.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "src/operations/cursor_keeper.h"
#include "src/store/store.h"
#include "src/table/partition.h"

namespace embank {

// Yields a table's rows one message at a time. It holds no lock and no snapshot between messages.
class Retrieve {
 public:
  static constexpr size_t kMessageBytes = kMiB;
  // A message is in memory twice while it is sent: as built, and serialized.
  static constexpr size_t kSendingBytes = 2 * kMessageBytes;

  // Checks all of `request`.
  static absl::StatusOr<Retrieve> Begin(const Store& store, const v1::RetrieveRequest& request);

  // The most memory that one call of Next needs, besides its message.
  uint64_t memory_bytes() const;

  // Fills in the next message. It may have no rows, even before done().
  absl::Status Next(v1::RetrieveResponse& response);

  bool done() const { return next_listed_ == listed_.size() && !scan_from_ && rest_.rows == 0; }

 private:
  absl::Status ChooseChanges(const v1::RetrieveRequest& request,
                             const std::shared_ptr<const TableEntry>& entry);
  absl::Status Fill(v1::RetrieveResponse& response);
  // Lists the next ids that have rows, or that have changed.
  absl::Status Scan(int64_t first);
  void ListFromPartition();
  absl::Status CheckHistory(int64_t since_step) const;

  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  size_t rows_per_message_ = 0;
  uint64_t line_ = 0;
  std::optional<int64_t> since_step_;
  std::optional<CursorKeeper> cursors_;
  bool lists_evicted_ = false;
  bool with_counts_ = false;
  bool weights_only_ = false;
  bool has_sent_ = false;
  bool scans_ = false;  // Whether the ids come from scans, and are sent only if they have rows.
  bool ascends_ = true;

  // The ids still to send: the rest of `listed_`, followed by a scan from `scan_from_` or by the
  // partition `rest_`.
  std::vector<int64_t> listed_;
  size_t next_listed_ = 0;
  std::optional<int64_t> scan_from_;
  Partition rest_;
};

}  // namespace embank
