#include "src/transport/lane_caller.h"

#include <google/protobuf/message.h>
#include <netdb.h>

#include <algorithm>
#include <thread>

#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank::lane {
namespace {

constexpr absl::Duration kLongestGreeting = absl::Seconds(1);
// After each greeting that fails, the lane is left alone for twice as long.
constexpr absl::Duration kShortestPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestPause = absl::Seconds(60);

// Of HOST:PORT. Nothing can interrupt the resolver, so it has a thread that may be left behind.
absl::StatusOr<std::shared_ptr<addrinfo>> Resolve(const std::string& address, absl::Time deadline) {
  struct Search {
    absl::Notification done;
    std::shared_ptr<addrinfo> found;
  };
  const auto search = std::make_shared<Search>();
  std::thread([search, address] {
    const size_t colon = std::min(address.rfind(':'), address.size() - 1);
    const std::string host(absl::StripSuffix(
        absl::StripPrefix(absl::string_view(address).substr(0, colon), "["), "]"));
    const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    if (addrinfo* found = nullptr;
        getaddrinfo(host.c_str(), &address[colon + 1], &hints, &found) == 0)
      search->found.reset(found, freeaddrinfo);
    search->done.Notify();
  }).detach();
  if (search->done.WaitForNotificationWithTimeout(deadline - absl::Now()) && search->found)
    return search->found;
  return absl::UnavailableError(absl::StrCat("cannot resolve ", address));
}

// Returns whether the connection is sound, and leaves the server's verdict in `answer`.
absl::Status Exchange(const Socket& socket, Method method, absl::string_view token,
                      const Parcel& request, const Parcel& response, Patience patience,
                      absl::Status& answer) {
  const int64_t timeout_ms = std::clamp<int64_t>(
      absl::ToInt64Milliseconds(patience.deadline - absl::Now()), 0, UINT32_MAX);
  RETURN_IF_ERROR(SendParcel(socket,
                             {static_cast<uint32_t>(method), static_cast<uint32_t>(timeout_ms)},
                             request, patience, token));
  const absl::Status received = ReceiveAnswer(socket, response, answer, patience);
  // To a caller, InvalidArgument would mean that the call has changed nothing.
  return absl::IsInvalidArgument(received) ? absl::UnavailableError(received.message()) : received;
}

}  // namespace

std::optional<absl::Status> Caller::Call(Method method, const Parcel& request,
                                         const Parcel& response, absl::Time deadline) {
  if (!credentials_.tls.ca.empty()) return std::nullopt;
  // gRPC has the last word near the limit, where the two would count differently.
  if (request.message.ByteSizeLong() > kMaxMessageBytes * 3 / 4) return std::nullopt;
  std::unique_ptr<Socket> socket = Borrow(deadline);
  if (!socket) return std::nullopt;
  {
    const absl::MutexLock lock(&mu_);
    if (severed_) return std::nullopt;
    busy_.insert(socket.get());
  }
  absl::Status answer;
  absl::Status sound = Exchange(*socket, method, credentials_.token(), request, response,
                                {deadline, silence_}, answer);
  const absl::MutexLock lock(&mu_);
  busy_.erase(socket.get());
  if (!sound.ok()) {
    idle_.clear();
    return sound;
  }
  if (!severed_) idle_.push_back({std::move(socket), absl::Now()});
  return answer;
}

std::unique_ptr<Socket> Caller::Borrow(absl::Time deadline) {
  {
    const absl::MutexLock lock(&mu_);
    const absl::Time now = absl::Now();
    while (!idle_.empty() && idle_.front().since < now - kLongestIdle / 2) idle_.pop_front();
    while (!idle_.empty()) {
      std::unique_ptr<Socket> socket = std::move(idle_.back().socket);
      idle_.pop_back();
      if (socket->is_quiet()) return socket;
    }
    if (severed_ || now < closed_until_) return nullptr;
  }
  // Half of the time is left for gRPC.
  const absl::Time now = absl::Now();
  auto socket = Greet(now + std::min((deadline - now) / 2, kLongestGreeting));
  const absl::MutexLock lock(&mu_);
  if (socket.ok()) {
    pause_ = absl::ZeroDuration();
    return *std::move(socket);
  }
  if (closed_until_ <= now) {
    // A server that is down may have a lane as soon as it is back.
    pause_ = absl::IsNotFound(socket.status())
                 ? kShortestPause
                 : std::clamp(2 * pause_, kShortestPause, kLongestPause);
    closed_until_ = absl::Now() + pause_;
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<Socket>> Caller::Greet(absl::Time deadline) const {
  ASSIGN_OR_RETURN(const auto addresses, Resolve(address_, deadline));
  ASSIGN_OR_RETURN(std::unique_ptr<Socket> socket, Socket::Connect(*addresses, deadline));
  std::string reply(kGreeting.size(), 0);
  RETURN_IF_ERROR(socket->Send({{kGreeting}}, {deadline}));
  RETURN_IF_ERROR(socket->Receive({{std::span(reply)}}, {deadline}));
  if (reply != kGreeting) return absl::UnavailableError("the server has no direct lane");
  return socket;
}

void Caller::Sever() {
  const absl::MutexLock lock(&mu_);
  severed_ = true;
  idle_.clear();
  for (const Socket* socket : busy_) socket->Sever();
}

}  // namespace embank::lane
