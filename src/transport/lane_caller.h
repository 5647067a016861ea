// The calling end of the direct lane to one server.

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "src/transport/credentials.h"
#include "src/transport/lane_frame.h"

namespace embank::lane {

// Each call in progress has a connection to itself, and leaves it for the next. Thread-safe.
class Caller {
 public:
  // A call is given up once the server has shown no sign of life for `silence`.
  // The lane is not encrypted, so a caller that speaks TLS never takes it.
  Caller(std::string address, Credentials credentials, absl::Duration silence)
      : address_(std::move(address)), credentials_(std::move(credentials)), silence_(silence) {}

  // The server's answer, or the error of a Socket. Nothing: the lane is off or out of reach, or the
  // request is too large for it; nothing was sent, and the call is for gRPC to make.
  std::optional<absl::Status> Call(Method method, const Parcel& request, const Parcel& response,
                                   absl::Time deadline) ABSL_LOCKS_EXCLUDED(mu_);

  // Fails the calls that are running, and makes no more.
  void Sever() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Idle {
    std::unique_ptr<Socket> socket;
    absl::Time since;
  };

  // Null if there is none to be had.
  std::unique_ptr<Socket> Borrow(absl::Time deadline) ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<std::unique_ptr<Socket>> Greet(absl::Time deadline) const;

  const std::string address_;
  const Credentials credentials_;
  const absl::Duration silence_;
  absl::Mutex mu_;
  std::deque<Idle> idle_ ABSL_GUARDED_BY(mu_);  // Oldest first.
  std::set<const Socket*> busy_ ABSL_GUARDED_BY(mu_);
  absl::Time closed_until_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  absl::Duration pause_ ABSL_GUARDED_BY(mu_);
  bool severed_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank::lane
