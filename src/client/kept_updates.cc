#include "src/client/kept_updates.h"

#include <utility>

#include "src/table/in_doubt.h"
#include "storage/base/status.h"

namespace embank {

void KeptUpdates::Send(v1::UpdateRequest request, const std::string& address, Done done) {
  // A receipt means nothing to another server.
  if (const KeptPtr latest = Latest(); latest && latest->address != address) AwaitDone();
  const MutexLock sending(&send_mu_);
  request.set_answer_early(true);
  const absl::StatusOr<v1::UpdateResponse> response = SendWithWriter(request, address);
  if (!response.ok() || !response->has_receipt()) {
    if (response.ok()) FinishUpTo(last_number_, absl::OkStatus());
    done(response.status());
    return;
  }
  request.clear_answer_early();
  request.clear_after();
  auto kept = std::make_shared<Kept>(
      Kept{++last_number_, address, response->receipt(), std::move(request), std::move(done)});
  const MutexLock lock(&mu_);
  kept_.push_back(std::move(kept));
}

absl::Status KeptUpdates::Follow(const std::string& address,
                                 absl::FunctionRef<absl::Status(const v1::Receipt*)> lookup) {
  if (const KeptPtr latest = Latest(); latest && latest->address == address) {
    if (absl::Status status = lookup(&latest->receipt); !absl::IsOutOfRange(status)) return status;
    const MutexLock sending(&send_mu_);
    RETURN_IF_ERROR(Annotate(ResendUpTo(latest->number),
                             "the server has restarted, and an earlier update has failed there"));
  } else if (latest) {
    // This server may have taken over the shards that have them.
    AwaitDone();
  }
  return lookup(nullptr);
}

void KeptUpdates::AwaitDone() {
  const MutexLock lock(&mu_);
  if (kept_.empty()) return;
  const auto are_done = [this, last = kept_.back()->number]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return kept_.empty() || kept_.front()->number > last;
  };
  mu_.Await(absl::Condition(&are_done));
}

void KeptUpdates::ConfirmUntilStopped() {
  const auto has_work = [this]()
                            ABSL_SHARED_LOCKS_REQUIRED(mu_) { return stopped_ || !kept_.empty(); };
  while (true) {
    KeptPtr latest;
    {
      const MutexLock lock(&mu_, absl::Condition(&has_work));
      if (kept_.empty()) return;
      latest = kept_.back();
    }
    Confirm(*latest);
  }
}

void KeptUpdates::Stop() {
  const MutexLock lock(&mu_);
  stopped_ = true;
}

KeptUpdates::KeptPtr KeptUpdates::Latest() const {
  const MutexLock lock(&mu_);
  return kept_.empty() ? nullptr : kept_.back();
}

KeptUpdates::KeptPtr KeptUpdates::FirstUpTo(uint64_t number) const {
  const MutexLock lock(&mu_);
  return kept_.empty() || kept_.front()->number > number ? nullptr : kept_.front();
}

absl::StatusOr<v1::UpdateResponse> KeptUpdates::SendWithWriter(v1::UpdateRequest& request,
                                                               const std::string& address) {
  while (true) {
    const bool fresh = !writer_;
    if (fresh) {
      ASSIGN_OR_RETURN(writer_, connection_.OpenWriter());
    }
    v1::Writer writer = *std::exchange(writer_, std::nullopt);
    *request.mutable_writer() = writer;
    absl::StatusOr<v1::UpdateResponse> response = SendAfterLatest(request, address);
    // The server has forgotten the writer, and has applied nothing.
    if (absl::IsAborted(response.status()) && !fresh) continue;
    if (response.ok()) {
      writer.set_sequence(writer.sequence() + 1);
      writer_ = writer;
    }
    return response;
  }
}

absl::StatusOr<v1::UpdateResponse> KeptUpdates::SendAfterLatest(v1::UpdateRequest& request,
                                                                const std::string& address) {
  request.clear_after();
  if (const KeptPtr latest = Latest()) *request.mutable_after() = latest->receipt;
  absl::StatusOr<v1::UpdateResponse> response = connection_.Update(request, address);
  if (!request.has_after() || !absl::IsOutOfRange(response.status())) return response;

  const bool may_have_applied = IsInDoubt(response.status());
  RETURN_IF_ERROR(ResendUpTo(last_number_));
  request.clear_after();
  response = connection_.Update(request, address);
  if (!response.ok() && may_have_applied) return NoteInDoubt(response.status());
  return response;
}

void KeptUpdates::Confirm(const Kept& latest) {
  auto request = connection_.NewRequest<v1::UpdateRequest>();
  *request.mutable_after() = latest.receipt;
  const absl::Status status = connection_.Update(request, latest.address).status();
  if (status.ok()) {
    FinishUpTo(latest.number, status);
    return;
  }
  const MutexLock sending(&send_mu_);
  // An error reaches the callers through `done`.
  if (absl::IsOutOfRange(status)) {
    ResendUpTo(latest.number).IgnoreError();
  } else if (FirstUpTo(latest.number)) {
    FailAll(status).IgnoreError();
  }
}

absl::Status KeptUpdates::ResendUpTo(uint64_t number) {
  while (const KeptPtr first = FirstUpTo(number)) {
    const absl::Status status = connection_.Update(first->request, first->address).status();
    if (!status.ok()) return FailAll(status);
    FinishUpTo(first->number, status);
  }
  return absl::OkStatus();
}

absl::Status KeptUpdates::FailAll(const absl::Status& error) {
  writer_.reset();
  absl::Status reported = NoteInDoubt(error);
  FinishUpTo(last_number_, reported);
  return reported;
}

void KeptUpdates::FinishUpTo(uint64_t number, const absl::Status& outcome) {
  const MutexLock lock(&mu_);
  for (; !kept_.empty() && kept_.front()->number <= number; kept_.pop_front())
    kept_.front()->done(outcome);
}

}  // namespace embank
