// The receipts of updates that are answered before they are on the disk; see v1::Receipt.

#pragma once

#include <memory>

#include "src/store/store.h"

namespace embank {

// The journal that has issued the receipt. OutOfRange: this server no longer writes it.
absl::StatusOr<std::shared_ptr<ServerJournal>> JournalOf(const Store& store,
                                                         const v1::Receipt& receipt);

// Waits until the updates up to a receipt's position may be acknowledged. An error is in doubt.
absl::Status AwaitPosition(ServerJournal& journal, uint64_t position);

// For an update that was just applied without waiting: gives the response a receipt. If the disk
// has fallen far behind, it waits for that instead, since no call's memory covers what is left to
// write.
absl::Status IssueReceipt(const Store& store, v1::UpdateResponse& response);

}  // namespace embank
