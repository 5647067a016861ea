#include "src/operations/receipts.h"

#include "absl/strings/str_format.h"
#include "src/table/in_doubt.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr uint64_t kMostBytesAnsweredEarly = 16 * kMiB;

}  // namespace

absl::Status AwaitPosition(ServerJournal& journal, uint64_t position) {
  return MayTakeEffect(journal.Await(position));
}

absl::StatusOr<std::shared_ptr<ServerJournal>> JournalOf(const Store& store,
                                                         const v1::Receipt& receipt) {
  std::shared_ptr<ServerJournal> journal = store.journals().current();
  if (!journal || journal->id() != receipt.journal()) {
    return absl::OutOfRangeError(absl::StrFormat(
        "the server has restarted since it gave the receipt of journal %016x; send the updates "
        "that are not acknowledged again",
        receipt.journal()));
  }
  if (receipt.position() <= journal->end()) return journal;
  return absl::InvalidArgumentError(absl::StrFormat(
      "the receipt has position %d, and the journal ends at %d; give a receipt as it was issued",
      receipt.position(), journal->end()));
}

absl::Status IssueReceipt(const Store& store, v1::UpdateResponse& response) {
  // A single server has had a journal since it opened the update's shards.
  const std::shared_ptr<ServerJournal> journal = store.journals().current();
  const uint64_t position = journal->end();
  if (journal->queued_bytes() > kMostBytesAnsweredEarly) return AwaitPosition(*journal, position);
  response.mutable_receipt()->set_journal(journal->id());
  response.mutable_receipt()->set_position(position);
  return absl::OkStatus();
}

}  // namespace embank
