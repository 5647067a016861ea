// The server's listening socket, which gRPC and the direct lane share.

#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "src/server/listen_address.h"
#include "storage/base/thread.h"

namespace embank {

// Hands each connection to the lane or to gRPC, according to its first byte, which stays unread.
// One that sends nothing is closed after a while.
class Port {
 public:
  // Is given the non-blocking descriptor of a connection, and owns it from then on.
  using Taker = std::function<void(int fd)>;

  // Callers queue up until Start.
  static absl::StatusOr<std::unique_ptr<Port>> Bind(const ListenAddress& address);

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  // No taker is called once this returns.
  ~Port();

  // Connections beyond a ConnectionLimit are closed at once, and counted in `refused`.
  void Start(Taker lane, Taker grpc, size_t most_connections, std::atomic<uint64_t>& refused);

  int number() const;
  int fd() const { return fd_; }

 private:
  explicit Port(int fd) : fd_(fd) {}

  void Run(const Taker& lane, const Taker& grpc, size_t most_connections,
           std::atomic<uint64_t>* refused) const;

  const int fd_;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace embank
