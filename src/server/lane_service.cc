#include "src/server/lane_service.h"

#include <unistd.h>

#include <atomic>
#include <functional>
#include <system_error>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.pb.h"
#include "src/cluster/node.h"
#include "src/transport/split_messages.h"
#include "src/server/call.h"
#include "src/server/server_state.h"
#include "src/table/limits.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(400);
constexpr absl::Duration kStopInterval = absl::Milliseconds(20);

lane::Patience Briefly() { return {absl::Now() + kLongestStall}; }

}  // namespace

class LaneService::Line {
 public:
  Line(int fd, ServerState& state, Metrics& metrics)
      : socket_(fd), state_(state), metrics_(metrics), thread_(&Line::Run, this) {}

  bool has_ended() const { return ended_; }
  void Stop() {
    stopping_ = true;
    socket_.StopReceiving();
  }

  // Tells the caller that its call goes on, if that was so at the last time too.
  void Reassure() {
    if (!mu_.TryLock()) return;  // A run is on its way.
    const lane::Head head{.kind = lane::kStillWorking};
    if (working_ && std::exchange(watched_, true) && socket_.has_room() &&
        !socket_.Send({{AsBytes(std::span(&head, 1))}}, {absl::InfinitePast()}).ok()) {
      socket_.Sever();
    }
    mu_.Unlock();
  }

 private:
  void Run() {
    ++state_.lane_connections;
    std::string greeting(lane::kGreeting.size(), 0);
    sound_ = socket_.Receive({{std::span(greeting)}}, Briefly()).ok() &&
             greeting == lane::kGreeting && socket_.Send({{greeting}}, Briefly()).ok();
    while (sound_ && !stopping_) {
      const auto head = lane::ReceiveHead(socket_, {absl::Now() + lane::kLongestIdle});
      if (!head.ok()) break;
      head_ = *head;
      unread_ = true;
      SetWorking(true);
      const absl::Status outcome = Dispatch();
      if (outcome.ok()) continue;
      // The caller listens only once it has sent all.
      if (unread_ && sound_) sound_ = lane::SkipBody(socket_, head_, Briefly()).ok();
      SetWorking(false);
      if (!lane::SendError(socket_, outcome, Briefly()).ok()) break;
    }
    socket_.Sever();
    --state_.lane_connections;
    ended_ = true;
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
    const auto read = [&](auto& request) { return Read(lane::ParcelOf(request)); };
    const auto write = [&](auto& response) { Write(lane::ParcelOf(response)); };
    switch (head_.kind) {
      case static_cast<uint32_t>(lane::Method::kLookup):
        return Serve("Lookup", [&](Call& call) { return call.Lookup(read, write); });
      case static_cast<uint32_t>(lane::Method::kLookupInRuns):
        return Serve("Lookup", [&](Call& call) {
          return call.Lookup(read, write, /*prefetch=*/false,
                             std::bind_front(&Line::WriteRun, this));
        });
      case static_cast<uint32_t>(lane::Method::kUpdate):
        return Serve("Update", [&](Call& call) { return call.Update(read, write); });
      case static_cast<uint32_t>(lane::Method::kDrive):
        return ServeDrive();
      default:
        return absl::UnimplementedError(
            absl::StrFormat("the direct lane has no method %d; use gRPC", head_.kind));
    }
  }

  absl::Status Serve(absl::string_view method, absl::FunctionRef<absl::Status(Call&)> handle) {
    ++state_.lane_calls;
    return ServeCall(
        state_, metrics_,
        {method, token_, absl::Now() + absl::Milliseconds(head_.timeout_ms), head_.body_bytes()},
        handle);
  }

  absl::Status ServeDrive() {
    RETURN_IF_ERROR(state_.doorkeeper.Admit(kPeerMethod, token_).status());
    Node* node = state_.node;
    if (node == nullptr) return absl::UnavailableError("it is starting, or no part of a cluster");
    peer::DriveRequest request;
    peer::DriveResponse response;
    RETURN_IF_ERROR(Read(lane::ParcelOfData(request)));
    RETURN_IF_ERROR(node->drive_host().Serve(request, response));
    Write(lane::ParcelOfData(response));
    return absl::OkStatus();
  }

  absl::Status Read(const lane::Parcel& request) {
    unread_ = false;
    absl::Status read = lane::ReceiveParcel(socket_, head_, request, Briefly());
    sound_ = read.ok();
    return read;
  }

  void Write(const lane::Parcel& response) {
    SetWorking(false);
    sound_ = lane::SendParcel(socket_, {}, response, Briefly()).ok();
  }

  // Any thread may call this. All runs of a call together may stall as long as one message.
  absl::Status WriteRun(size_t array, size_t offset, absl::string_view bytes) {
    const absl::MutexLock lock(&mu_);
    const absl::Time start = absl::Now();
    absl::Status sent = lane::SendRun(socket_, array, offset, bytes, {start + stall_left_});
    stall_left_ -= absl::Now() - start;
    if (!sent.ok()) socket_.Sever();
    return sent;
  }

  void SetWorking(bool working) {
    const absl::MutexLock lock(&mu_);
    stall_left_ = kLongestStall;
    working_ = working;
    watched_ = false;
  }

  const lane::Socket socket_;
  ServerState& state_;
  Metrics& metrics_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> ended_ = false;

  // Only the line's own thread uses these.
  lane::Head head_;
  std::string token_;
  bool unread_ = false;  // The body that follows the head.
  bool sound_ = false;   // Whether both ends agree on where the next frame starts.

  absl::Mutex mu_;
  bool working_ ABSL_GUARDED_BY(mu_) = false;  // While it is set, senders hold the lock.
  absl::Duration stall_left_ ABSL_GUARDED_BY(mu_);
  bool watched_ ABSL_GUARDED_BY(mu_) = false;

  std::jthread thread_;
};

LaneService::LaneService(ServerState& state, Metrics& metrics)
    : state_(state), metrics_(metrics), watcher_(&LaneService::Watch, this) {}

LaneService::~LaneService() {
  const absl::MutexLock lock(&mu_);
  stopping_ = true;
  stopped_.Signal();
  for (Line& line : lines_) line.Stop();
}

void LaneService::Take(int fd) {
  const absl::MutexLock lock(&mu_);
  if (lines_.size() >= kMostConnections) {
    close(fd);
    return;
  }
  try {
    lines_.emplace_back(fd, state_, metrics_);
  } catch (const std::system_error& error) {
    LogWarning(absl::StrCat("the direct lane has no thread for a caller: ", error.what()));
  }
}

void LaneService::Watch() {
  const absl::MutexLock lock(&mu_);
  while (!stopping_ || !lines_.empty()) {
    // Once it is stopping, lines end at any moment.
    stopped_.WaitWithTimeout(&mu_, stopping_ ? kStopInterval : kWatchInterval);
    lines_.remove_if([](const Line& line) { return line.has_ended(); });
    for (Line& line : lines_) line.Reassure();
  }
}

}  // namespace embank
