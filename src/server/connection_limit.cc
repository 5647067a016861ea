#include "src/server/connection_limit.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr int kLeastReservedFds = 128;
constexpr absl::Duration kLeastIdleTime = absl::Seconds(5);
constexpr absl::Duration kSurveyInterval = absl::Milliseconds(100);

// Zero if the descriptor is closed, or no socket.
uint64_t CookieOf(int fd) {
  uint64_t cookie = 0;
  socklen_t size = sizeof(cookie);
  return getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size) == 0 ? cookie : 0;
}

absl::Duration IdleTimeOf(int fd) {
  tcp_info info = {};
  socklen_t size = sizeof(info);
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
  return absl::Milliseconds(std::min(info.tcpi_last_data_recv, info.tcpi_last_data_sent));
}

}  // namespace

ConnectionLimit::ConnectionLimit(size_t most_connections) : most_connections_(most_connections) {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const auto all =
      static_cast<int>(std::min<rlim_t>(files.rlim_cur, std::numeric_limits<int>::max()));
  reserved_fds_ = std::min(std::max(all / 4, kLeastReservedFds), all / 2);
  first_reserved_fd_ = all - reserved_fds_;
}

bool ConnectionLimit::Admit(int fd) {
  cookies_.erase(fd);
  const auto has_room = [&] {
    return fd < first_reserved_fd_ && cookies_.size() < most_connections_;
  };
  if (!has_room()) Survey();
  // The ended connection's descriptor becomes free for a file, and the reserve lends this one.
  if (!has_room() && (fd >= first_reserved_fd_ + reserved_fds_ / 4 || !EndIdleConnection()))
    return false;
  cookies_[fd] = CookieOf(fd);
  return true;
}

void ConnectionLimit::Survey() {
  if (Now() < surveyed_at_ + kSurveyInterval) return;
  surveyed_at_ = Now();
  std::erase_if(cookies_, [](const auto& item) { return CookieOf(item.first) != item.second; });
  idle_.clear();
  for (const auto& [fd, cookie] : cookies_) {
    if (const absl::Duration idle = IdleTimeOf(fd); idle >= kLeastIdleTime) idle_.emplace(idle, fd);
  }
}

bool ConnectionLimit::EndIdleConnection() {
  while (!idle_.empty()) {
    const auto known = cookies_.find(idle_.extract(std::prev(idle_.end())).mapped());
    if (known == cookies_.end()) continue;
    // Its owner may close the descriptor at any moment, and a file may then get its number.
    const int copy = fcntl(known->first, F_DUPFD_CLOEXEC, 0);
    const bool is_idle = CookieOf(copy) == known->second && IdleTimeOf(copy) >= kLeastIdleTime;
    if (is_idle) shutdown(copy, SHUT_RDWR);
    close(copy);
    if (!is_idle) continue;
    cookies_.erase(known);
    return true;
  }
  return false;
}

}  // namespace embank
