#include "src/transport/lane_caller.h"

#include <google/protobuf/message.h>
#include <netdb.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "embank/v1/embank.pb.h"
#include "src/table/limits.h"
#include "src/transport/split_messages.h"
#include "src/transport/tls_session.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"

namespace embank::lane {
namespace {

constexpr absl::Duration kLongestGreeting = absl::Seconds(1);

// Splits HOST:PORT, and takes the brackets off an IPv6 address.
std::pair<std::string, std::string> HostAndPort(absl::string_view address) {
  const size_t colon = std::min(address.rfind(':'), address.size() - 1);
  return {std::string(absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]")),
          std::string(address.substr(colon + 1))};
}

// Resolves HOST:PORT. getaddrinfo has no timeout, so it runs on a thread that is abandoned at the
// deadline.
absl::StatusOr<std::shared_ptr<addrinfo>> Resolve(const std::string& address, absl::Time deadline) {
  Future<std::shared_ptr<addrinfo>> search([address] {
    const auto [host, port] = HostAndPort(address);
    const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    return getaddrinfo(host.c_str(), port.c_str(), &hints, &found) == 0
               ? std::shared_ptr<addrinfo>(found, freeaddrinfo)
               : nullptr;
  });
  if (auto found = search.Take(deadline - Now()).value_or(nullptr)) return found;
  return absl::UnavailableError(absl::StrCat("cannot resolve ", address));
}

// Sends a request and receives its answer. An error means that the connection is broken; the call's
// own outcome goes to `answer`.
absl::Status Exchange(const Socket& socket, Method method, absl::string_view token,
                      const SplitMessage& request, const SplitMessage& response, Timeouts timeouts,
                      absl::Status& answer) {
  const int64_t timeout_ms =
      std::clamp<int64_t>(absl::ToInt64Milliseconds(timeouts.deadline - Now()), 0, UINT32_MAX);
  RETURN_IF_ERROR(
      SendSplitMessage(socket, {static_cast<uint32_t>(method), static_cast<uint32_t>(timeout_ms)},
                       request, timeouts, token));
  const absl::Status received = ReceiveAnswer(socket, response, answer, timeouts);
  // To a caller, InvalidArgument would mean that the call has changed nothing.
  return absl::IsInvalidArgument(received) ? absl::UnavailableError(received.message()) : received;
}

}  // namespace

std::optional<absl::Status> Caller::Call(Method method, const SplitMessage& request,
                                         const SplitMessage& response, absl::Time deadline) {
  // The lane and gRPC count a message's size differently, so one near the limit goes by gRPC, which
  // decides whether it is too large.
  if (request.message.ByteSizeLong() > kMaxMessageBytes * 3 / 4) return std::nullopt;
  std::unique_ptr<Socket> socket = Borrow(deadline);
  if (!socket) return std::nullopt;
  {
    const MutexLock lock(&mu_);
    if (shut_down_) return std::nullopt;
    busy_.insert(socket.get());
  }
  absl::Status answer;
  absl::Status exchanged = Exchange(*socket, method, credentials_.token(), request, response,
                                    {deadline, silence_}, answer);
  const MutexLock lock(&mu_);
  busy_.erase(socket.get());
  if (!exchanged.ok()) {
    idle_.clear();
    return exchanged;
  }
  if (!shut_down_) idle_.push_back({std::move(socket), Now()});
  return answer;
}

std::unique_ptr<Socket> Caller::Borrow(absl::Time deadline) {
  {
    const MutexLock lock(&mu_);
    const absl::Time now = Now();
    while (!idle_.empty() && idle_.front().since < now - kLongestIdle / 2) idle_.pop_front();
    while (!idle_.empty()) {
      std::unique_ptr<Socket> socket = std::move(idle_.back().socket);
      idle_.pop_back();
      if (socket->is_quiet()) return socket;
    }
    if (shut_down_ || now < closed_until_) return nullptr;
  }
  // Half of the time is left for gRPC.
  const absl::Time now = Now();
  auto socket = Greet(now + std::min((deadline - now) / 2, kLongestGreeting));
  const MutexLock lock(&mu_);
  if (socket.ok()) {
    backoff_.Reset();
    return *std::move(socket);
  }
  if (closed_until_ <= now) {
    // A server that is down may have a lane as soon as it is back.
    if (absl::IsNotFound(socket.status())) backoff_.Reset();
    closed_until_ = Now() + backoff_.Next();
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<Socket>> Caller::Greet(absl::Time deadline) const {
  ASSIGN_OR_RETURN(const auto addresses, Resolve(address_, deadline));
  ASSIGN_OR_RETURN(std::unique_ptr<Socket> socket, Socket::Connect(*addresses, deadline));
  const bool speaks_tls = !credentials_.tls.ca.empty();
  RETURN_IF_ERROR(socket->Send({{speaks_tls ? kTlsGreeting : kGreeting}}, {deadline}));
  if (speaks_tls) {
    ASSIGN_OR_RETURN(auto session, TlsSession::OfCaller(socket->fd(), credentials_.tls,
                                                        HostAndPort(address_).first));
    RETURN_IF_ERROR(socket->StartTls(std::move(session), {deadline}));
  }
  std::string reply(kGreeting.size(), 0);
  RETURN_IF_ERROR(socket->Receive({{std::span(reply)}}, {deadline}));
  if (reply != kGreeting) return absl::UnavailableError("the server has no direct lane");
  if (pin_ != nullptr) RETURN_IF_ERROR(CheckStore(*socket, deadline));
  return socket;
}

absl::Status Caller::CheckStore(const Socket& socket, absl::Time deadline) const {
  v1::GetStatusRequest request;
  v1::GetStatusResponse response;
  absl::Status answer;
  RETURN_IF_ERROR(Exchange(socket, Method::kIdentify, credentials_.token(),
                           SplitMessageWithoutArrays(request), SplitMessageWithoutArrays(response),
                           {deadline}, answer));
  if (answer.ok() && pin_->Accept(response.store())) return absl::OkStatus();
  return absl::NotFoundError("the server does not show the client's store");
}

void Caller::Shutdown() {
  const MutexLock lock(&mu_);
  shut_down_ = true;
  idle_.clear();
  for (const Socket* socket : busy_) socket->Shutdown();
}

}  // namespace embank::lane
