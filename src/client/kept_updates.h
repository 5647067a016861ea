// The updates that a server has applied and not acknowledged yet; see v1::Receipt.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "src/client/connection.h"
#include "storage/base/mutex.h"

namespace embank {

// Sends updates that may be answered early, keeps them until they are acknowledged, and sends them
// again if their server restarts before that. All that are kept at a time are at one address.
// Thread-safe, except that only one thread may call Send.
class KeptUpdates {
 public:
  // Is told once that an update is acknowledged, or has failed. It must not call this object.
  using Done = std::function<void(const absl::Status&)>;

  explicit KeptUpdates(Connection& connection) : connection_(connection) {}

  // Sends an update of one message, which has no writer yet, to follow those that are kept. Returns
  // when it is applied or has failed.
  void Send(v1::UpdateRequest request, const std::string& address, Done done)
      ABSL_LOCKS_EXCLUDED(send_mu_, mu_);

  // Runs a lookup at `address` so that it sees all that are kept. `lookup` sends its argument as
  // `after` unless that is null, and may be called twice.
  absl::Status Follow(const std::string& address,
                      absl::FunctionRef<absl::Status(const v1::Receipt*)> lookup)
      ABSL_LOCKS_EXCLUDED(send_mu_, mu_);

  // Waits until all that are kept now are acknowledged or have failed.
  void AwaitDone() ABSL_LOCKS_EXCLUDED(mu_);

  // Asks for the acknowledgement of whatever is kept, until Stop. Without a thread in this call,
  // updates stay kept.
  void ConfirmUntilStopped() ABSL_LOCKS_EXCLUDED(send_mu_, mu_);
  void Stop() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Kept {
    uint64_t number = 0;  // Rises from one to the next.
    std::string address;
    v1::Receipt receipt;
    // As it is sent again: without `after` and `answer_early`. It is used only under `send_mu_`.
    v1::UpdateRequest request;
    Done done;
  };
  using KeptPtr = std::shared_ptr<Kept>;

  // Null if none is kept.
  KeptPtr Latest() const ABSL_LOCKS_EXCLUDED(mu_);
  // Null unless the first one has at most this number.
  KeptPtr FirstUpTo(uint64_t number) const ABSL_LOCKS_EXCLUDED(mu_);

  // Gives the request the next sequence number, and sends it.
  absl::StatusOr<v1::UpdateResponse> SendWithWriter(v1::UpdateRequest& request,
                                                    const std::string& address)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(send_mu_);
  absl::StatusOr<v1::UpdateResponse> SendAfterLatest(v1::UpdateRequest& request,
                                                     const std::string& address)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(send_mu_);
  void Confirm(const Kept& latest) ABSL_LOCKS_EXCLUDED(send_mu_, mu_);

  // Sends those up to this number again, and has each acknowledged before the next. If one fails,
  // all that are kept fail.
  absl::Status ResendUpTo(uint64_t number) ABSL_EXCLUSIVE_LOCKS_REQUIRED(send_mu_);
  // Returns the error as it reports it, which is in doubt.
  absl::Status FailAll(const absl::Status& error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(send_mu_);
  void FinishUpTo(uint64_t number, const absl::Status& outcome) ABSL_LOCKS_EXCLUDED(mu_);

  Connection& connection_;

  // Held while an update is sent, so that the server sees the sequence numbers in order.
  Mutex send_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  // Not one of the connection's shared writers: once another call had used a higher sequence
  // number, the server would take a kept update that it has lost for a repeat.
  std::optional<v1::Writer> writer_ ABSL_GUARDED_BY(send_mu_);
  uint64_t last_number_ ABSL_GUARDED_BY(send_mu_) = 0;

  mutable Mutex mu_;
  std::deque<KeptPtr> kept_ ABSL_GUARDED_BY(mu_);
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank
