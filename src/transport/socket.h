// A connected stream socket, on which nothing waits without a limit.

#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

struct addrinfo;
struct iovec;

namespace embank::lane {

class TlsSession;

// How long a transfer may take.
struct Timeouts {
  absl::Time deadline = absl::InfiniteFuture();
  absl::Duration silence = absl::InfiniteDuration();  // With no sign of life from the other end.
};

// Errors: DeadlineExceeded for the deadline, and otherwise Unavailable. After one, the socket is of
// no more use. One thread may send while another receives.
class Socket {
 public:
  // NotFound: nothing listens at any of the addresses.
  static absl::StatusOr<std::unique_ptr<Socket>> Connect(const addrinfo& addresses,
                                                         absl::Time deadline);

  // Owns the descriptor.
  explicit Socket(int fd);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  // Makes the handshake, after which all that is sent and received is encrypted. No other thread
  // may send or receive meanwhile.
  absl::Status StartTls(std::unique_ptr<TlsSession> session, Timeouts timeouts);
  int fd() const { return fd_; }

  // Bytes that arrive meanwhile are a sign of life, and are left to be received.
  absl::Status Send(std::span<const absl::string_view> parts, Timeouts timeouts) const;
  // Fills all of `parts`.
  absl::Status Receive(std::span<const std::span<char>> parts, Timeouts timeouts) const;

  // How many bytes have arrived, and whether the other end has neither sent any nor hung up.
  int pending_bytes() const;
  bool is_quiet() const;
  // Whether a few bytes can be sent at once.
  bool has_room() const;

  // These wake a thread that waits, and may be called from any.
  void StopReceiving() const;
  void Shutdown() const;

 private:
  absl::Status SendEncrypted(std::span<const absl::string_view> parts, Timeouts timeouts) const;
  absl::Status ReceiveEncrypted(std::span<const std::span<char>> parts, Timeouts timeouts) const;
  absl::Status SendTlsOutput(Timeouts timeouts) const;
  absl::Status Transfer(std::span<iovec> left, bool sending, Timeouts timeouts) const;
  absl::Status Await(bool sending, Timeouts timeouts) const;

  const int fd_;
  std::unique_ptr<TlsSession> tls_;
};

}  // namespace embank::lane
