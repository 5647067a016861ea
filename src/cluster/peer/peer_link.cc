#include "src/cluster/peer/peer_link.h"

#include <grpcpp/channel.h>

#include <set>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.grpc.pb.h"
#include "src/transport/channel.h"
#include "src/transport/grpc_status.h"
#include "src/transport/lane_caller.h"
#include "src/transport/split_messages.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"

namespace embank {
namespace {

constexpr size_t kPayloadBytesPerMessage = 4 * kMiB;
constexpr absl::Duration kConnectPatience = absl::Milliseconds(10);
constexpr absl::Duration kPeerRedialPause = absl::Seconds(1);
constexpr absl::Duration kLongestSilence = absl::Seconds(3);
constexpr absl::Duration kReportTimeout = absl::Seconds(2);

class GrpcLink final : public PeerLink {
 public:
  GrpcLink(std::string name, const std::string& address, const Dialer& dialer)
      : name_(std::move(name)),
        address_(address),
        dialer_(dialer),
        lane_(address, dialer.credentials(), kLongestSilence),
        channel_(dialer.Dial(address, /*fail_fast=*/true)),
        stub_(peer::Peer::NewStub(channel_)) {}

  absl::Status Drive(peer::DriveRequest& request, peer::DriveResponse& response,
                     absl::Duration timeout) override {
    const absl::Time deadline = Now() + timeout;
    // ATTACH always goes over gRPC, because nothing else polls a failed channel, and the channel
    // reconnects only when it is polled.
    const bool attaches = request.method() == peer::DriveRequest::ATTACH;
    if (!attaches) {
      if (const auto outcome = lane_.Call(lane::Method::kDrive, lane::SplitMessageOfData(request),
                                          lane::SplitMessageOfData(response), deadline)) {
        return outcome->ok() ? *outcome : Failure(outcome->message());
      }
    }
    if (attaches) Reconnect();
    return Call([&](peer::Peer::Stub& stub, grpc::ClientContext& context) {
      context.set_deadline(absl::ToChronoTime(deadline));
      return stub.Drive(&context, request, &response);
    });
  }

  absl::Status Report(const peer::ReportRequest& request, peer::ReportResponse& response) override {
    return Call([&](peer::Peer::Stub& stub, grpc::ClientContext& context) {
      context.set_deadline(absl::ToChronoTime(Now() + kReportTimeout));
      return stub.Report(&context, request, &response);
    });
  }

  absl::Status Shards(peer::ShardRequest request, std::span<const absl::string_view> payload,
                      absl::FunctionRef<bool(peer::ShardResponse&)> take) override {
    for (const absl::string_view part : payload)
      request.set_payload_bytes(request.payload_bytes() + part.size());
    return Call([&](peer::Peer::Stub& stub, grpc::ClientContext& context) {
      const auto stream = stub.Shards(&context);
      for (absl::string_view part : payload) {
        while (!part.empty()) {
          if (request.payload().size() == kPayloadBytesPerMessage)
            stream->Write(std::exchange(request, {}));
          const absl::string_view some =
              part.substr(0, kPayloadBytesPerMessage - request.payload().size());
          request.mutable_payload()->append(some.data(), some.size());
          part.remove_prefix(some.size());
        }
      }
      stream->WriteLast(request, {});
      for (peer::ShardResponse response; stream->Read(&response);) {
        if (!take(response)) context.TryCancel();
      }
      return stream->Finish();
    });
  }

  void Sever() override {
    const MutexLock lock(&mu_);
    severed_ = true;
    lane_.Shutdown();
    for (grpc::ClientContext* context : running_) context->TryCancel();
  }

 private:
  // Replaces the channel if it has failed. If a name does not resolve, as a new pod's may not at
  // first, the old channel would wait for up to two minutes before it tried again.
  void Reconnect() ABSL_LOCKS_EXCLUDED(mu_) {
    std::shared_ptr<grpc::Channel> channel;
    {
      const MutexLock lock(&mu_);
      if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE &&
          Now() > dialed_at_ + kPeerRedialPause) {
        channel_ = dialer_.Dial(address_, /*fail_fast=*/true);
        stub_ = peer::Peer::NewStub(channel_);
        dialed_at_ = Now();
      }
      channel = channel_;
    }
    channel->WaitForConnected(absl::ToChronoTime(Now() + kConnectPatience));
  }

  absl::Status Call(absl::FunctionRef<grpc::Status(peer::Peer::Stub&, grpc::ClientContext&)> call) {
    std::shared_ptr<peer::Peer::Stub> stub;
    grpc::ClientContext context;
    dialer_.AttachToken(context);
    {
      const MutexLock lock(&mu_);
      if (severed_) return absl::UnavailableError(absl::StrFormat("server %s is down", name_));
      running_.insert(&context);
      stub = stub_;
    }
    const grpc::Status status = call(*stub, context);
    {
      const MutexLock lock(&mu_);
      running_.erase(&context);
    }
    if (status.ok()) return absl::OkStatus();
    auto code = static_cast<absl::StatusCode>(status.error_code());
    // These codes all mean that the peer was not reached. gRPC itself produces the first four. The
    // last two come from another process that has taken over the port, or from a peer that has not
    // read a new token yet.
    for (const auto broken :
         {absl::StatusCode::kCancelled, absl::StatusCode::kDeadlineExceeded,
          absl::StatusCode::kInternal, absl::StatusCode::kUnknown, absl::StatusCode::kUnimplemented,
          absl::StatusCode::kUnauthenticated}) {
      if (code == broken) code = absl::StatusCode::kUnavailable;
    }
    if (code != absl::StatusCode::kUnavailable) return FromGrpcStatus(status, context);
    return Failure(status.error_message());
  }

  absl::Status Failure(absl::string_view reason) {
    const MutexLock lock(&mu_);
    return absl::UnavailableError(
        absl::StrFormat("server %s: %s", name_, severed_ ? "it is down" : reason));
  }

  const std::string name_;
  const std::string address_;
  const Dialer dialer_;
  lane::Caller lane_;
  Mutex mu_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<peer::Peer::Stub> stub_ ABSL_GUARDED_BY(mu_);
  absl::Time dialed_at_ ABSL_GUARDED_BY(mu_) = Now();
  std::set<grpc::ClientContext*> running_ ABSL_GUARDED_BY(mu_);
  bool severed_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace

PeerLinks::Opener NetworkLinks(Credentials credentials) {
  return [dialer = std::make_shared<Dialer>(std::move(credentials))](const std::string& name,
                                                                     const std::string& address) {
    return std::make_shared<GrpcLink>(name, address, *dialer);
  };
}

void PeerLinks::Follow(const std::map<std::string, Target>& targets) {
  const MutexLock lock(&mu_);
  std::erase_if(links_, [&](const auto& item) {
    const auto& [target, link] = item.second;
    const bool ended = !targets.contains(item.first) || targets.at(item.first) != target;
    if (ended) link->Sever();
    return ended;
  });
  for (const auto& [name, target] : targets) {
    if (!links_.contains(name)) links_[name] = {target, open_(name, target.address)};
  }
}

std::pair<PeerLinks::Target, std::shared_ptr<PeerLink>> PeerLinks::Find(
    const std::string& name) const {
  const ReaderMutexLock lock(&mu_);
  const auto found = links_.find(name);
  if (found == links_.end()) return {};
  return found->second;
}

}  // namespace embank
