#include "src/cluster/peer/peer_link.h"

#include <grpcpp/channel.h>

#include <set>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "embank/peer/peer.grpc.pb.h"
#include "src/transport/lane_caller.h"
#include "src/transport/split_messages.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

constexpr size_t kPayloadBytesPerMessage = 4 * kMiB;
constexpr absl::Duration kConnectPatience = absl::Milliseconds(10);
constexpr absl::Duration kLongestSilence = absl::Seconds(3);
constexpr absl::Duration kReportTimeout = absl::Seconds(2);

class GrpcLink final : public PeerLink {
 public:
  GrpcLink(std::string name, const std::string& address, const Dialer& dialer)
      : name_(std::move(name)),
        dialer_(dialer),
        lane_(address, dialer.credentials(), kLongestSilence),
        channel_(dialer.Dial(address, /*impatient=*/true)),
        stub_(peer::Peer::NewStub(channel_)) {}

  absl::Status Drive(peer::DriveRequest& request, peer::DriveResponse& response,
                     absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    // Nothing else polls a channel that has failed, and so lets it connect again.
    const bool attaches = request.method() == peer::DriveRequest::ATTACH;
    if (!attaches) {
      if (const auto outcome = lane_.Call(lane::Method::kDrive, lane::ParcelOfData(request),
                                          lane::ParcelOfData(response), deadline)) {
        return outcome->ok() ? *outcome : Failure(outcome->message());
      }
    }
    return Call([&](grpc::ClientContext& context) {
      context.set_deadline(absl::ToChronoTime(deadline));
      if (attaches) channel_->WaitForConnected(absl::ToChronoTime(absl::Now() + kConnectPatience));
      return stub_->Drive(&context, request, &response);
    });
  }

  absl::Status Report(const peer::ReportRequest& request, peer::ReportResponse& response) override {
    return Call([&](grpc::ClientContext& context) {
      context.set_deadline(absl::ToChronoTime(absl::Now() + kReportTimeout));
      return stub_->Report(&context, request, &response);
    });
  }

  absl::Status Shards(peer::ShardRequest request, std::span<const absl::string_view> payload,
                      absl::FunctionRef<bool(peer::ShardResponse&)> take) override {
    for (const absl::string_view part : payload)
      request.set_payload_bytes(request.payload_bytes() + part.size());
    return Call([&](grpc::ClientContext& context) {
      const auto stream = stub_->Shards(&context);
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
    const absl::MutexLock lock(&mu_);
    severed_ = true;
    lane_.Sever();
    for (grpc::ClientContext* context : running_) context->TryCancel();
  }

 private:
  absl::Status Call(absl::FunctionRef<grpc::Status(grpc::ClientContext&)> call) {
    grpc::ClientContext context;
    dialer_.Sign(context);
    {
      const absl::MutexLock lock(&mu_);
      if (severed_) return absl::UnavailableError(absl::StrFormat("server %s is down", name_));
      running_.insert(&context);
    }
    const grpc::Status status = call(context);
    {
      const absl::MutexLock lock(&mu_);
      running_.erase(&context);
    }
    if (status.ok()) return absl::OkStatus();
    auto code = static_cast<absl::StatusCode>(status.error_code());
    // gRPC makes the first four itself. The rest are from a process that has taken the port over,
    // or that has yet to read a new token.
    for (const auto broken :
         {absl::StatusCode::kCancelled, absl::StatusCode::kDeadlineExceeded,
          absl::StatusCode::kInternal, absl::StatusCode::kUnknown, absl::StatusCode::kUnimplemented,
          absl::StatusCode::kUnauthenticated}) {
      if (code == broken) code = absl::StatusCode::kUnavailable;
    }
    if (code != absl::StatusCode::kUnavailable) return {code, status.error_message()};
    return Failure(status.error_message());
  }

  absl::Status Failure(absl::string_view reason) {
    const absl::MutexLock lock(&mu_);
    return absl::UnavailableError(
        absl::StrFormat("server %s: %s", name_, severed_ ? "it is down" : reason));
  }

  const std::string name_;
  const Dialer dialer_;
  lane::Caller lane_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<peer::Peer::Stub> stub_;
  absl::Mutex mu_;
  std::set<grpc::ClientContext*> running_ ABSL_GUARDED_BY(mu_);
  bool severed_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace

std::shared_ptr<PeerLink> PeerLink::Open(std::string name, const std::string& address,
                                         const Dialer& dialer) {
  return std::make_shared<GrpcLink>(std::move(name), address, dialer);
}

void PeerLinks::Follow(const std::map<std::string, Target>& targets) {
  const absl::MutexLock lock(&mu_);
  std::erase_if(links_, [&](const auto& item) {
    const auto& [target, link] = item.second;
    const bool ended = !targets.contains(item.first) || targets.at(item.first) != target;
    if (ended) link->Sever();
    return ended;
  });
  for (const auto& [name, target] : targets) {
    if (!links_.contains(name))
      links_[name] = {target, PeerLink::Open(name, target.address, dialer_)};
  }
}

std::shared_ptr<PeerLink> PeerLinks::To(const std::string& name) const {
  const absl::ReaderMutexLock lock(&mu_);
  const auto found = links_.find(name);
  return found == links_.end() ? nullptr : found->second.second;
}

}  // namespace embank
