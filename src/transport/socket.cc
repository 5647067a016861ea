#include "src/transport/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "src/transport/tls_session.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank::lane {
namespace {

// Silence is counted in waits of this length and not by the clock, so that a pause of this process
// does not look like silence of the other end.
constexpr absl::Duration kLongestWait = absl::Seconds(1);

// The other end decrypts this much while the next is being encrypted.
constexpr size_t kEncryptedBytesAtOnce = 128 << 10;

absl::Status Broken(int error_number) {
  return absl::UnavailableError(
      absl::StrCat("the connection broke: ", std::generic_category().message(error_number)));
}

// Within one machine nothing is congested, and BBR, where it is the default, would only pace large
// messages. Every process may choose Reno. This only saves time, so a refusal does no harm.
void AvoidPacingIfLocal(int fd) {
  constexpr absl::string_view kUnpaced = "reno";
  const auto host_by = [fd](auto& get_address) {
    sockaddr_storage address = {};
    socklen_t size = sizeof(address);
    std::array<char, NI_MAXHOST> host{};
    auto* const plain = reinterpret_cast<sockaddr*>(&address);
    if (get_address(fd, plain, &size) == 0)
      getnameinfo(plain, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    return std::string(host.data());
  };
  if (const std::string peer = host_by(getpeername); !peer.empty() && peer == host_by(getsockname))
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Socket>> Socket::Connect(const addrinfo& addresses,
                                                        absl::Time deadline) {
  for (const addrinfo* next = &addresses; next != nullptr; next = next->ai_next) {
    const int fd = socket(next->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) continue;
    auto opened = std::make_unique<Socket>(fd);
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(fd, next->ai_addr, next->ai_addrlen) != 0 && errno != EINPROGRESS) continue;
    RETURN_IF_ERROR(opened->Await(/*sending=*/true, {deadline}));
    int error = 0;
    socklen_t size = sizeof(error);
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error != 0) continue;
    AvoidPacingIfLocal(fd);
    return opened;
  }
  return absl::NotFoundError("nothing listens there");
}

Socket::Socket(int fd) : fd_(fd) { AvoidPacingIfLocal(fd); }

Socket::~Socket() { close(fd_); }

absl::Status Socket::StartTls(std::unique_ptr<TlsSession> session, Timeouts timeouts) {
  tls_ = std::move(session);
  while (true) {
    ASSIGN_OR_RETURN(const bool is_complete, tls_->Handshake());
    RETURN_IF_ERROR(SendTlsOutput(timeouts));
    if (is_complete) return absl::OkStatus();
    RETURN_IF_ERROR(Await(/*sending=*/false, timeouts));
  }
}

absl::Status Socket::Send(std::span<const absl::string_view> parts, Timeouts timeouts) const {
  if (tls_) return SendEncrypted(parts, timeouts);
  std::vector<iovec> vectors;
  vectors.reserve(parts.size());
  for (const absl::string_view part : parts) {
    if (!part.empty()) vectors.push_back({const_cast<char*>(part.data()), part.size()});
  }
  return Transfer(vectors, /*sending=*/true, timeouts);
}

absl::Status Socket::Receive(std::span<const std::span<char>> parts, Timeouts timeouts) const {
  if (tls_) return ReceiveEncrypted(parts, timeouts);
  std::vector<iovec> vectors;
  vectors.reserve(parts.size());
  for (const std::span<char> part : parts) {
    if (!part.empty()) vectors.push_back({part.data(), part.size()});
  }
  return Transfer(vectors, /*sending=*/false, timeouts);
}

absl::Status Socket::SendEncrypted(std::span<const absl::string_view> parts,
                                   Timeouts timeouts) const {
  for (const absl::string_view part : parts) {
    for (size_t start = 0; start < part.size(); start += kEncryptedBytesAtOnce) {
      ASSIGN_OR_RETURN(const size_t unsent,
                       tls_->Encrypt(part.substr(start, kEncryptedBytesAtOnce)));
      if (unsent >= kEncryptedBytesAtOnce) RETURN_IF_ERROR(SendTlsOutput(timeouts));
    }
  }
  return SendTlsOutput(timeouts);
}

absl::Status Socket::ReceiveEncrypted(std::span<const std::span<char>> parts,
                                      Timeouts timeouts) const {
  for (std::span<char> room : parts) {
    while (!room.empty()) {
      ASSIGN_OR_RETURN(const size_t filled, tls_->Decrypt(room));
      if (filled == 0) RETURN_IF_ERROR(Await(/*sending=*/false, timeouts));
      room = room.subspan(filled);
    }
  }
  return absl::OkStatus();
}

absl::Status Socket::SendTlsOutput(Timeouts timeouts) const {
  std::string output = tls_->TakeOutput();
  if (output.empty()) return absl::OkStatus();
  iovec all = {output.data(), output.size()};
  return Transfer({&all, 1}, /*sending=*/true, timeouts);
}

absl::Status Socket::Transfer(std::span<iovec> left, bool sending, Timeouts timeouts) const {
  while (!left.empty()) {
    msghdr message = {.msg_iov = left.data(), .msg_iovlen = std::min<size_t>(left.size(), IOV_MAX)};
    const ssize_t result = sending ? sendmsg(fd_, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                                   : recvmsg(fd_, &message, MSG_DONTWAIT);
    if (result == 0) return absl::UnavailableError("the other end has closed the connection");
    if (result < 0) {
      if (errno != EAGAIN && errno != EINTR) return Broken(errno);
      RETURN_IF_ERROR(Await(sending, timeouts));
      continue;
    }
    auto done = static_cast<size_t>(result);
    for (; !left.empty() && done >= left[0].iov_len; left = left.subspan(1))
      done -= left[0].iov_len;
    if (done > 0) left[0] = {static_cast<char*>(left[0].iov_base) + done, left[0].iov_len - done};
  }
  return absl::OkStatus();
}

absl::Status Socket::Await(bool sending, Timeouts timeouts) const {
  int heard = 0;
  for (absl::Duration silence; silence < timeouts.silence; silence += kLongestWait) {
    const absl::Duration left = timeouts.deadline - Now();
    const timespec wait = absl::ToTimespec(std::clamp(left, absl::ZeroDuration(), kLongestWait));
    pollfd watched = {.fd = fd_, .events = static_cast<int16_t>(sending ? POLLOUT : POLLIN)};
    if (ppoll(&watched, 1, &wait, nullptr) != 0) return absl::OkStatus();
    if (left <= kLongestWait) return absl::DeadlineExceededError("the deadline has passed");
    if (const int pending = pending_bytes(); pending > heard) {
      heard = pending;
      silence = -kLongestWait;
    }
  }
  return absl::UnavailableError(
      absl::StrCat("the other end has been silent for ", absl::FormatDuration(timeouts.silence)));
}

int Socket::pending_bytes() const {
  int bytes = 0;
  return ioctl(fd_, FIONREAD, &bytes) == 0 ? bytes : 0;
}

bool Socket::is_quiet() const {
  pollfd watched = {.fd = fd_, .events = POLLIN};
  return poll(&watched, 1, 0) == 0 && !(tls_ && tls_->has_input());
}

bool Socket::has_room() const {
  pollfd watched = {.fd = fd_, .events = POLLOUT};
  return poll(&watched, 1, 0) > 0;
}

void Socket::StopReceiving() const { shutdown(fd_, SHUT_RD); }

void Socket::Shutdown() const { shutdown(fd_, SHUT_RDWR); }

}  // namespace embank::lane
