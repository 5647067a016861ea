#include "src/server/peer_service.h"

#include "embank/peer/peer.grpc.pb.h"
#include "src/cluster/node.h"
#include "src/cluster/peer/shard_host.h"
#include "src/monitoring/cluster_report.h"
#include "src/server/call.h"
#include "src/server/server_state.h"
#include "src/transport/channel.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

using ShardStream = grpc::ServerReaderWriter<peer::ShardResponse, peer::ShardRequest>;

class PeerService final : public peer::Peer::StreamedService {
 public:
  explicit PeerService(ServerState& state) : state_(state) {}

  grpc::Status StreamedDrive(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<peer::DriveRequest, peer::DriveResponse>* stream) override {
    return Serve(*context, [&](Node& node) {
      peer::DriveRequest request;
      peer::DriveResponse response;
      RETURN_IF_ERROR(Read(*stream, request));
      RETURN_IF_ERROR(node.drive_host().Serve(request, response));
      stream->Write(response);
      return absl::OkStatus();
    });
  }

  grpc::Status Shards(grpc::ServerContext* context, ShardStream* stream) override {
    return Serve(*context, [&](Node& node) {
      peer::ShardRequest request;
      RETURN_IF_ERROR(Read(*stream, request));
      // The calling server holds memory of its own meanwhile, so this waits at a gate that only
      // peers use. Rounds skip the memory gate, because waiting there could deadlock.
      const uint64_t bytes = MemoryBytesFor(node.store(), request);
      const bool in_round = request.method() == peer::ShardRequest::APPLY_IN_ROUND;
      ASSIGN_OR_RETURN(const CacheBudget::Loan loan,
                       in_round ? node.store().cache().Lend(bytes) : CacheBudget::Loan());
      ASSIGN_OR_RETURN(const MemoryGate::Reservation memory,
                       state_.peers.Reserve(in_round ? 0 : bytes, Now() + kLongestWaitForMemory));
      for (peer::ShardRequest more; request.payload().size() < request.payload_bytes();
           request.mutable_payload()->append(more.payload())) {
        RETURN_IF_ERROR(Read(*stream, more));
      }
      return ServeShards(node.store(), request, [&](const peer::ShardResponse& response) {
        return stream->Write(response);
      });
    });
  }

  grpc::Status StreamedReport(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<peer::ReportRequest, peer::ReportResponse>* stream) override {
    return Serve(*context, [&](Node& node) {
      peer::ReportRequest request;
      RETURN_IF_ERROR(Read(*stream, request));
      stream->Write(ReportOwnPart(node, state_.started, request.heal_ticket()));
      return absl::OkStatus();
    });
  }

 private:
  static absl::Status Read(auto& stream, auto& message) {
    return stream.Read(&message) ? absl::OkStatus()
                                 : absl::UnavailableError("the request did not arrive whole");
  }

  grpc::Status Serve(const grpc::ServerContext& context,
                     absl::FunctionRef<absl::Status(Node&)> handle) const {
    Node* node = state_.node;
    absl::Status status = state_.authorizer.Admit(kPeerMethod, TokenOf(context)).status();
    if (status.ok())
      status = node != nullptr ? handle(*node) : absl::UnavailableError("it is starting");
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
  }

  ServerState& state_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewPeerService(ServerState& state) {
  return std::make_unique<PeerService>(state);
}

}  // namespace embank
