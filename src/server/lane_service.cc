#include "src/server/lane_service.h"

#include <unistd.h>

#include <atomic>
#include <functional>
#include <system_error>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.pb.h"
#include "embank/v1/embank.pb.h"
#include "src/cluster/node.h"
#include "src/server/call.h"
#include "src/server/server_state.h"
#include "src/server/stall.h"
#include "src/table/limits.h"
#include "src/transport/split_messages.h"
#include "src/transport/tls_session.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/base/thread.h"

namespace embank {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(400);
constexpr absl::Duration kStopInterval = absl::Milliseconds(20);

lane::Timeouts Briefly() { return {Now() + kLongestStall}; }

}  // namespace

class LaneService::Connection {
 public:
  Connection(int fd, ServerState& state, Metrics& metrics, const TlsFiles& tls)
      : socket_(fd), state_(state), metrics_(metrics), tls_(tls), thread_(&Connection::Run, this) {}

  bool has_ended() const { return ended_; }
  void Stop() {
    stopping_ = true;
    socket_.StopReceiving();
  }

  // Hangs up on a caller that keeps others waiting. Only the watching thread calls this.
  void CheckStall() {
    const uint64_t transfers = transfers_;
    const MemoryGate* gate = gate_;
    const bool goes_on = std::exchange(seen_transfers_, transfers) == transfers && gate != nullptr;
    if (!goes_on) stalled_since_ = Now();
    if (goes_on && Stall{.gate = gate}.IsOverdue(state_, Now() - stalled_since_))
      socket_.Shutdown();
  }

  // Sends a heartbeat if a call is running and already was when this was last called.
  void SendKeepAlive() {
    if (!mu_.TryLock()) return;  // Part of an answer is being sent.
    const lane::Head head{.kind = lane::kStillWorking};
    if (working_ && std::exchange(watched_, true) && socket_.has_room() &&
        !socket_.Send({{AsBytes(std::span(&head, 1))}}, {absl::InfinitePast()}).ok()) {
      socket_.Shutdown();
    }
    mu_.Unlock();
  }

 private:
  // Sends or receives while the call holds memory of that gate.
  absl::Status Transfer(const MemoryGate& gate, absl::FunctionRef<absl::Status()> transfer) {
    ++transfers_;
    gate_ = &gate;
    absl::Status outcome = transfer();
    gate_ = nullptr;
    return outcome;
  }

  void Run() {
    ++state_.lane_connections;
    sound_ = Greet().ok();
    while (sound_ && !stopping_) {
      const auto head = lane::ReceiveHead(socket_, {Now() + lane::kLongestIdle});
      if (!head.ok()) break;
      head_ = *head;
      unread_ = true;
      SetWorking(true);
      const absl::Status outcome = Dispatch();
      if (outcome.ok()) continue;
      // The caller reads no answer until it has sent its whole request.
      if (unread_ && sound_) sound_ = lane::SkipBody(socket_, head_, Briefly()).ok();
      SetWorking(false);
      if (!lane::SendError(socket_, outcome, Briefly()).ok()) break;
    }
    socket_.Shutdown();
    --state_.lane_connections;
    ended_ = true;
  }

  absl::Status Greet() {
    const lane::Timeouts timeouts = Briefly();
    const bool speaks_tls = !tls_.cert.empty();
    std::string greeting(lane::kGreeting.size(), 0);
    RETURN_IF_ERROR(socket_.Receive({{std::span(greeting)}}, timeouts));
    if (greeting != (speaks_tls ? lane::kTlsGreeting : lane::kGreeting))
      return absl::UnavailableError("the caller has sent another greeting");
    if (speaks_tls) {
      ASSIGN_OR_RETURN(auto session, lane::TlsSession::OfServer(socket_.fd(), tls_));
      RETURN_IF_ERROR(socket_.StartTls(std::move(session), timeouts));
    }
    return socket_.Send({{lane::kGreeting}}, timeouts);
  }

  absl::Status Dispatch() {
    sound_ = false;
    ASSIGN_OR_RETURN(token_, lane::ReceiveToken(socket_, head_, Briefly()));
    if (head_.body_bytes() > kMaxMessageBytes) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the request has %d bytes, and the limit is %d; split the call",
                          head_.body_bytes(), kMaxMessageBytes));
    }
    sound_ = true;
    const auto read = [&](auto& request) { return Read(lane::SplitMessageOf(request)); };
    const auto write = [&](auto& response) { Write(lane::SplitMessageOf(response)); };
    switch (head_.kind) {
      case static_cast<uint32_t>(lane::Method::kLookup):
        return Serve("Lookup", [&](Call& call) { return call.Lookup(read, write); });
      case static_cast<uint32_t>(lane::Method::kLookupInRuns):
        return Serve("Lookup", [&](Call& call) {
          return call.Lookup(read, write, /*prefetch=*/false,
                             std::bind_front(&Connection::WriteRun, this));
        });
      case static_cast<uint32_t>(lane::Method::kUpdate):
        return Serve("Update", [&](Call& call) { return call.Update(read, write); });
      case static_cast<uint32_t>(lane::Method::kDrive):
        return ServeDrive();
      case static_cast<uint32_t>(lane::Method::kIdentify):
        return ServeIdentify();
      default:
        return absl::UnimplementedError(
            absl::StrFormat("the direct lane has no method %d; use gRPC", head_.kind));
    }
  }

  absl::Status Serve(absl::string_view method, absl::FunctionRef<absl::Status(Call&)> handle) {
    ++state_.lane_calls;
    return ServeCall(
        state_, metrics_,
        {method, token_, Now() + absl::Milliseconds(head_.timeout_ms), head_.body_bytes()}, handle);
  }

  absl::Status ServeDrive() {
    RETURN_IF_ERROR(state_.authorizer.Admit(kPeerMethod, token_).status());
    Node* node = state_.node;
    if (node == nullptr) return absl::UnavailableError("it is starting, or no part of a cluster");
    peer::DriveRequest request;
    peer::DriveResponse response;
    RETURN_IF_ERROR(Read(lane::SplitMessageOfData(request)));
    RETURN_IF_ERROR(node->drive_host().Serve(request, response));
    Write(lane::SplitMessageOfData(response));
    return absl::OkStatus();
  }

  absl::Status ServeIdentify() {
    RETURN_IF_ERROR(state_.authorizer.Admit(kIdentifyMethod, token_).status());
    const Store* store = state_.store;
    if (store == nullptr) return absl::UnavailableError("it is starting");
    if (head_.body_bytes() > 0)
      return absl::InvalidArgumentError("the question for the store's id has a body; send none");
    v1::GetStatusResponse response;
    response.set_store(store->id());
    Write(lane::SplitMessageWithoutArrays(response));
    return absl::OkStatus();
  }

  absl::Status Read(const lane::SplitMessage& request) {
    unread_ = false;
    absl::Status read = Transfer(state_.intake, [&] {
      return lane::ReceiveSplitMessage(socket_, head_, request, Briefly());
    });
    sound_ = read.ok();
    return read;
  }

  void Write(const lane::SplitMessage& response) {
    SetWorking(false);
    sound_ = Transfer(state_.calls, [&] {
               return lane::SendSplitMessage(socket_, {}, response, Briefly());
             }).ok();
  }

  // Any thread may call this. All runs of a call together may stall as long as one message.
  absl::Status WriteRun(size_t array, size_t offset, absl::string_view bytes) {
    const MutexLock lock(&mu_);
    const absl::Time start = Now();
    const absl::Time deadline = start + stall_left_;
    absl::Status sent = Transfer(
        state_.calls, [&] { return lane::SendRun(socket_, array, offset, bytes, {deadline}); });
    stall_left_ -= Now() - start;
    if (!sent.ok()) socket_.Shutdown();
    return sent;
  }

  void SetWorking(bool working) {
    const MutexLock lock(&mu_);
    stall_left_ = kLongestStall;
    working_ = working;
    watched_ = false;
  }

  lane::Socket socket_;
  ServerState& state_;
  Metrics& metrics_;
  const TlsFiles& tls_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> ended_ = false;

  std::atomic<uint64_t> transfers_ = 0;
  std::atomic<const MemoryGate*> gate_ = nullptr;  // Set during one.
  // Only CheckStall uses these two.
  uint64_t seen_transfers_ = 0;
  absl::Time stalled_since_ = Now();

  // Only the connection's own thread uses these.
  lane::Head head_;
  std::string token_;
  bool unread_ = false;  // The body that follows the head.
  bool sound_ = false;   // Whether both ends agree on where the next frame starts.

  Mutex mu_;
  bool working_ ABSL_GUARDED_BY(mu_) = false;  // While it is set, senders hold the lock.
  absl::Duration stall_left_ ABSL_GUARDED_BY(mu_);
  bool watched_ ABSL_GUARDED_BY(mu_) = false;

  Thread thread_;
};

LaneService::LaneService(ServerState& state, Metrics& metrics, TlsFiles tls)
    : state_(state), metrics_(metrics), tls_(std::move(tls)), watcher_(&LaneService::Watch, this) {}

LaneService::~LaneService() {
  const MutexLock lock(&mu_);
  stopping_ = true;
  for (Connection& connection : connections_) connection.Stop();
}

void LaneService::Take(int fd) {
  const MutexLock lock(&mu_);
  if (connections_.size() >= kMostConnections) {
    close(fd);
    return;
  }
  try {
    connections_.emplace_back(fd, state_, metrics_, tls_);
  } catch (const std::system_error& error) {
    LogWarning(absl::StrCat("the direct lane has no thread for a caller: ", error.what()));
  }
}

void LaneService::Watch() {
  const MutexLock lock(&mu_);
  while (!stopping_ || !connections_.empty()) {
    // Once it is stopping, connections may end at any moment.
    const auto stop_began = [this, was = stopping_]()
                                ABSL_SHARED_LOCKS_REQUIRED(mu_) { return stopping_ != was; };
    mu_.AwaitWithTimeout(absl::Condition(&stop_began), stopping_ ? kStopInterval : kWatchInterval);
    connections_.remove_if([](const Connection& connection) { return connection.has_ended(); });
    for (Connection& connection : connections_) {
      connection.CheckStall();
      connection.SendKeepAlive();
    }
  }
}

}  // namespace embank
