#include "src/server/peer_service.h"

#include "embank/peer/peer.grpc.pb.h"
#include "src/cluster/node/node.h"
#include "src/cluster/node/shard_host.h"
#include "src/server/cluster_report.h"
#include "src/server/server_state.h"

namespace embank {
namespace {

using ShardStream = grpc::ServerReaderWriter<peer::ShardResponse, peer::ShardRequest>;

constexpr absl::Duration kLongestWait = absl::Seconds(10);

class PeerService final : public peer::Peer::Service {
 public:
  explicit PeerService(ServerState& state) : state_(state) {}

  grpc::Status Drive(grpc::ServerContext* /*context*/, const peer::DriveRequest* request,
                     peer::DriveResponse* response) override {
    return Serve([&](Node& node) { return node.drive_host().Serve(*request, *response); });
  }

  grpc::Status Shards(grpc::ServerContext* /*context*/, ShardStream* stream) override {
    return Serve([&](Node& node) {
      peer::ShardRequest request;
      if (!stream->Read(&request)) return absl::UnavailableError("the request did not arrive");
      // The caller holds memory of its own meanwhile, so this waits at a gate that only peers use.
      // A replica waits at none.
      const uint64_t bytes = MemoryBytesFor(node.store(), request);
      const bool in_round = request.method() == peer::ShardRequest::APPLY_IN_ROUND;
      ASSIGN_OR_RETURN(const CacheBudget::Loan loan,
                       in_round ? node.store().cache().Lend(bytes) : CacheBudget::Loan());
      std::optional<MemoryGate::Reservation> memory;
      if (!in_round && bytes > 0) {
        ASSIGN_OR_RETURN(MemoryGate::Reservation reserved,
                         state_.peers.Reserve(bytes, absl::Now() + kLongestWait));
        memory.emplace(std::move(reserved));
      }
      for (peer::ShardRequest more; request.payload().size() < request.payload_bytes();
           request.mutable_payload()->append(more.payload())) {
        if (!stream->Read(&more)) return absl::UnavailableError("the request broke off");
      }
      return ServeShards(node.store(), request, [&](const peer::ShardResponse& response) {
        return stream->Write(response);
      });
    });
  }

  grpc::Status Report(grpc::ServerContext* /*context*/, const peer::ReportRequest* request,
                      peer::ReportResponse* response) override {
    return Serve([&](Node& node) {
      *response = ReportOwnPart(node, state_.started, request->heal_ticket());
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(absl::FunctionRef<absl::Status(Node&)> handle) const {
    Node* node = state_.node;
    const absl::Status status =
        node != nullptr ? handle(*node) : absl::UnavailableError("it is starting");
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
  }

  ServerState& state_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewPeerService(ServerState& state) {
  return std::make_unique<PeerService>(state);
}

}  // namespace embank
