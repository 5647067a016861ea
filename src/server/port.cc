#include "src/server/port.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <system_error>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/server/connection_limit.h"
#include "src/transport/lane_frame.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/thread.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestSilence = absl::Seconds(10);
constexpr absl::Duration kWarningInterval = absl::Minutes(1);
constexpr int kLookIntervalMs = 1000;
constexpr absl::Duration kPauseWithoutDescriptors = absl::Milliseconds(50);

void SetOption(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof(value));
}

absl::Status CannotListen(const ListenAddress& address, absl::string_view reason) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "cannot listen on %s (%s): the port is in use, or the address is not this machine's; stop "
      "the other server, or give --listen another address (port 0 picks a free one)",
      address.ToString(), reason));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Bind(const ListenAddress& address) {
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return CannotListen(address, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return CannotListen(address, std::generic_category().message(errno));
  std::unique_ptr<Port> port(new Port(fd));
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);  // Connections inherit it.
  if (found->ai_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0)
    return CannotListen(address, std::generic_category().message(errno));
  return port;
}

Port::~Port() {
  stopping_ = true;
  shutdown(fd_, SHUT_RDWR);  // Wakes the thread.
  thread_.Join();
  close(fd_);
}

void Port::Start(Taker lane, Taker grpc, size_t most_connections, std::atomic<uint64_t>& refused) {
  thread_ = Thread(&Port::Run, this, std::move(lane), std::move(grpc), most_connections, &refused);
}

int Port::number() const {
  sockaddr_in6 bound = {};  // IPv4 has its port in the same place.
  socklen_t size = sizeof(bound);
  getsockname(fd_, reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

void Port::Run(const Taker& lane, const Taker& grpc, size_t most_connections,
               std::atomic<uint64_t>* refused) const {
  ConnectionLimit limit(most_connections);
  absl::Time warned_at = absl::InfinitePast();
  std::map<int, absl::Time> silent_since;
  while (!stopping_) {
    std::vector<pollfd> watched = {{fd_, POLLIN}};
    for (const auto& [fd, since] : silent_since) watched.push_back({fd, POLLIN});
    poll(watched.data(), watched.size(), kLookIntervalMs);
    const absl::Time now = Now();
    for (const pollfd& one : std::span(watched).subspan(1)) {
      if (one.revents == 0 && now < silent_since[one.fd] + kLongestSilence) continue;
      silent_since.erase(one.fd);
      if (char first = 0; recv(one.fd, &first, 1, MSG_PEEK) == 1) {
        (first == lane::kGreeting.front() ? lane : grpc)(one.fd);
      } else {
        close(one.fd);
      }
    }
    if (watched.front().revents == 0) continue;
    for (int fd = 0; (fd = accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
      if (limit.Admit(fd)) {
        silent_since[fd] = now;
        continue;
      }
      close(fd);
      ++*refused;
      if (now < warned_at + kWarningInterval) continue;
      warned_at = now;
      LogWarning(
          "connections are turned away, as there are too many; raise the limit of open files, or "
          "--memory");
    }
    if (errno == EMFILE || errno == ENFILE) Sleep(kPauseWithoutDescriptors);
  }
  for (const auto& [fd, since] : silent_since) close(fd);
}

}  // namespace embank
