// The calling end of the direct lane to one server.

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "src/transport/credentials.h"
#include "src/transport/lane_frame.h"
#include "src/transport/store_pin.h"
#include "storage/base/backoff.h"
#include "storage/base/mutex.h"

namespace embank::lane {

// Keeps a pool of connections, and each call in progress takes one for itself. Thread-safe.
class Caller {
 public:
  // A call is given up once the server has shown no sign of life for `silence`.
  // With a `pin`, which outlives it, the lane of a server with another store is out of reach.
  Caller(std::string address, Credentials credentials, absl::Duration silence,
         StorePin* pin = nullptr)
      : address_(std::move(address)),
        credentials_(std::move(credentials)),
        silence_(silence),
        pin_(pin) {}

  // Returns the server's answer, or the error of a Socket. nullopt means that the lane is off or
  // unreachable, or that the request is too large for it: nothing was sent, so use gRPC.
  std::optional<absl::Status> Call(Method method, const SplitMessage& request,
                                   const SplitMessage& response, absl::Time deadline)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Fails the calls that are running, and makes no more.
  void Shutdown() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Idle {
    std::unique_ptr<Socket> socket;
    absl::Time since;
  };

  // Returns an idle or new connection, or null if the lane cannot be used for now.
  std::unique_ptr<Socket> Borrow(absl::Time deadline) ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<std::unique_ptr<Socket>> Greet(absl::Time deadline) const;
  // NotFound: the server has another store, or does not tell for now. gRPC will say why.
  absl::Status CheckStore(const Socket& socket, absl::Time deadline) const;

  const std::string address_;
  const Credentials credentials_;
  const absl::Duration silence_;
  StorePin* const pin_;
  Mutex mu_;
  std::deque<Idle> idle_ ABSL_GUARDED_BY(mu_);  // Oldest first.
  std::set<const Socket*> busy_ ABSL_GUARDED_BY(mu_);
  absl::Time closed_until_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  // How long calls use gRPC after an attempt to open the lane has failed.
  Backoff backoff_ ABSL_GUARDED_BY(mu_){absl::Milliseconds(250), absl::Seconds(60)};
  bool shut_down_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank::lane
