#include "src/client/pipeline.h"

#include <algorithm>
#include <cstdio>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "src/table/in_doubt.h"
#include "storage/base/status.h"

namespace embank {

bool BackgroundCall::done() const { return state_->done.HasBeenNotified(); }

absl::Status BackgroundCall::Wait() const {
  state_->done.WaitForNotification();
  state_->seen = true;
  return state_->outcome;
}

Pipeline::~Pipeline() {
  if (const absl::Status status = Flush(); !status.ok())
    absl::FPrintF(stderr, "embank: a client was destroyed without a Flush, and %s\n",
                  status.message());
  kept_.Stop();
  const MutexLock lock(&mu_);
  stopped_ = true;
}

absl::StatusOr<BackgroundCall> Pipeline::StartLookup(Work work) {
  return Start({}, std::move(work));
}

absl::StatusOr<BackgroundCall> Pipeline::StartUpdate(size_t bytes, Work work) {
  return Start({.is_update = true, .bytes = bytes}, std::move(work));
}

void Pipeline::NoteSent(SentUpdate update) {
  const MutexLock lock(&mu_);
  // Lookups may be waiting for the end of an earlier try, under a writer that has expired.
  if (!sent_) sent_ = std::make_shared<const SentUpdate>(std::move(update));
}

std::shared_ptr<const SentUpdate> Pipeline::sent() {
  const MutexLock lock(&mu_);
  return sent_;
}

void Pipeline::AwaitEndOf(const SentUpdate& update) {
  const auto has_ended = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return sent_.get() != &update; };
  const MutexLock lock(&mu_, absl::Condition(&has_ended));
}

std::shared_ptr<const SentUpdate> Pipeline::AwaitFollowable() {
  const MutexLock lock(&mu_);
  const uint64_t last = last_update_;
  const auto may_follow = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return last_run_update_ >= last || (running_update_ == last && sent_);
  };
  mu_.Await(absl::Condition(&may_follow));
  return last_run_update_ >= last ? nullptr : sent_;
}

void Pipeline::AwaitDone() {
  const MutexLock lock(&mu_);
  const auto are_done = [this, last = last_started_]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return not_done_.empty() || *not_done_.begin() > last;
  };
  mu_.Await(absl::Condition(&are_done));
}

absl::Status Pipeline::Flush() {
  AwaitDone();
  const MutexLock lock(&mu_);
  return TakeUnseenErrors();
}

absl::StatusOr<BackgroundCall> Pipeline::Start(Call call, Work work) {
  const auto has_room = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return not_done_.size() < kMostCalls &&
           (!call.is_update || updates_ == 0 ||
            (updates_ < kMostUpdates && update_bytes_ + call.bytes <= kMostUpdateBytes));
  };
  const MutexLock lock(&mu_, absl::Condition(&has_room));
  RETURN_IF_ERROR(StartThreads());
  if (call.is_update) RETURN_IF_ERROR(TakeUnseenErrors());
  call.number = ++last_started_;
  not_done_.insert(call.number);
  if (call.is_update) {
    last_update_ = call.number;
    ++updates_;
    update_bytes_ += call.bytes;
  }
  waiting_.emplace_back(call, std::move(work));
  return BackgroundCall(call.state);
}

absl::Status Pipeline::StartThreads() {
  try {
    while (threads_.size() < 2) threads_.emplace_back(&Pipeline::RunUntilStopped, this);
    if (threads_.size() == 2) threads_.emplace_back(&KeptUpdates::ConfirmUntilStopped, &kept_);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "cannot start a thread for calls in the background (%s); raise the limit on threads, or "
        "use blocking calls",
        error.what()));
  }
  return absl::OkStatus();
}

void Pipeline::RunUntilStopped() {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    if (waiting_.empty()) return stopped_;
    return running_lookup_ == 0 &&
           (running_update_ == 0 || (sent_ && !waiting_.front().first.is_update));
  };
  while (true) {
    Call call{.state = nullptr};
    Work work;
    {
      const MutexLock lock(&mu_, absl::Condition(&has_work));
      if (waiting_.empty()) return;
      std::tie(call, work) = std::move(waiting_.front());
      waiting_.pop_front();
      (call.is_update ? running_update_ : running_lookup_) = call.number;
    }
    work([this, call](const absl::Status& outcome) { Finish(call, outcome); });
    const MutexLock lock(&mu_);
    (call.is_update ? running_update_ : running_lookup_) = 0;
    if (!call.is_update) continue;
    last_run_update_ = call.number;
    sent_ = nullptr;
  }
}

void Pipeline::Finish(const Call& call, const absl::Status& outcome) {
  const MutexLock lock(&mu_);
  call.state->outcome = outcome;
  call.state->done.Notify();
  not_done_.erase(call.number);
  if (!call.is_update) return;
  --updates_;
  update_bytes_ -= call.bytes;
  if (!outcome.ok()) failed_updates_.push_back(call.state);
}

absl::Status Pipeline::TakeUnseenErrors() {
  std::vector<absl::Status> errors;
  for (const auto& state : std::exchange(failed_updates_, {})) {
    if (!state->seen) errors.push_back(state->outcome);
  }
  if (errors.empty()) return absl::OkStatus();
  absl::Status error = Annotate(
      errors.front(),
      errors.size() == 1
          ? "an earlier update has failed in the background"
          : absl::StrFormat("%d earlier updates have failed in the background, the first with",
                            errors.size()));
  if (IsInDoubt(errors.front())) return MarkInDoubt(error);
  if (std::ranges::none_of(errors, IsInDoubt)) return error;
  return MarkInDoubt(
      {error.code(), absl::StrCat(error.message(), "; one of the others may still take effect")});
}

}  // namespace embank
