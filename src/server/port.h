// The server's listening socket, which gRPC and the direct lane share.

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "src/server/listen_address.h"

namespace embank {

// Passes each connection on by its first byte, which it leaves unread. One that sends nothing is
// closed after a while.
class Port {
 public:
  // Told of the descriptor of a connection that does not block, and owns it from then on.
  using Taker = std::function<void(int fd)>;

  // Callers queue up until Start.
  static absl::StatusOr<std::unique_ptr<Port>> Bind(const ListenAddress& address);

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  // No taker is called once this returns.
  ~Port();

  void Start(Taker lane, Taker grpc);

  int number() const;
  int fd() const { return fd_; }

 private:
  explicit Port(int fd) : fd_(fd) {}

  void Run(const Taker& lane, const Taker& grpc) const;

  const int fd_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace embank
