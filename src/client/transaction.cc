#include "src/client/transaction.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "src/table/limits.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// One update under one writer.
struct UpdateSender {
  absl::StatusOr<v1::UpdateResponse> CallBy(size_t index,
                                            std::vector<v1::UpdateRequest> messages) const {
    const Route& route = routes.routes[index];
    v1::UpdateRequest& first = messages.front();
    *first.mutable_writer() = writer;
    first.mutable_writer()->set_sequence(writer.sequence() + first.transaction().message());
    if (route.only.shards() > 0) *first.mutable_only() = route.only;
    return connection.Update(std::move(messages), route.address);
  }

  // Makes one call by each route, and returns whether the attempt can go on.
  absl::StatusOr<bool> CallAll(const v1::Transaction& transaction) const {
    std::vector<v1::UpdateResponse> answers(asked.size());
    RETURN_IF_ERROR(ParallelFor(asked.size(), [&](size_t i) {
      std::vector<v1::UpdateRequest> messages =
          transaction.commit() ? std::vector{connection.NewRequest<v1::UpdateRequest>()}
                               : make(transaction.message(), asked[i]);
      *messages.front().mutable_transaction() = transaction;
      ASSIGN_OR_RETURN(answers[i], CallBy(asked[i], std::move(messages)));
      return absl::OkStatus();
    }));
    std::set<uint64_t> digests = {0};
    for (const v1::UpdateResponse& answer : answers) digests.insert(answer.digest());
    return digests.size() <= 2 && std::ranges::none_of(answers, &v1::UpdateResponse::refused);
  }

  // Returns whether the update is applied.
  absl::StatusOr<bool> Attempt(v1::Transaction transaction) const {
    for (uint32_t message = 0; message < calls; ++message) {
      transaction.set_message(message);
      ASSIGN_OR_RETURN(const bool prepared, CallAll(transaction));
      if (!prepared) return false;
    }
    transaction.clear_message();
    transaction.set_commit(true);
    return CallAll(transaction);
  }

  absl::Status Send() const {
    if (calls == 1 && asked.size() == 1) return CallBy(asked[0], make(0, asked[0])).status();
    v1::Transaction transaction;
    transaction.set_messages(calls);
    for (size_t i = 0; i < asked.size() && asked.size() < routes.routes.size(); ++i)
      transaction.mutable_shards()->MergeFrom(routes.routes[asked[i]].only);
    for (uint32_t attempt = 0; attempt < kMaxUpdateAttempts; ++attempt) {
      transaction.set_attempt(attempt);
      ASSIGN_OR_RETURN(const bool applied, Attempt(transaction));
      if (applied) return absl::OkStatus();
    }
    return absl::UnavailableError(absl::StrFormat(
        "the shards have refused the update %d times; see `embank status`", kMaxUpdateAttempts));
  }

  Connection& connection;
  const Routes& routes;
  std::span<const size_t> asked;
  size_t calls;
  UpdateCallMaker make;
  const v1::Writer& writer;
};

}  // namespace

absl::Status SendUpdate(Connection& connection, const Routes& routes, std::span<const size_t> asked,
                        size_t calls, UpdateCallMaker make,
                        absl::FunctionRef<void(const v1::Writer&)> begin) {
  return connection.WithWriter(calls, [&](const v1::Writer& writer) {
    begin(writer);
    return UpdateSender{connection, routes, asked, calls, make, writer}.Send();
  });
}

}  // namespace embank
