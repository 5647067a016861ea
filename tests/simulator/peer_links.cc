#include "tests/simulator/peer_links.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "embank/peer/peer.pb.h"
#include "src/cluster/peer/drive_host.h"
#include "src/cluster/peer/shard_host.h"
#include "src/monitoring/cluster_report.h"
#include "storage/base/status.h"
#include "tests/simulator/world.h"

namespace embank::sim {
namespace {

constexpr absl::Duration kReportTimeout = absl::Seconds(2);

class SimulatedLink final : public PeerLink {
 public:
  explicit SimulatedLink(Machine& peer) : peer_(peer) {}

  absl::Status Drive(peer::DriveRequest& request, peer::DriveResponse& response,
                     absl::Duration timeout) override {
    const auto serve = [request](Server& server) -> absl::StatusOr<peer::DriveResponse> {
      peer::DriveResponse answer;
      RETURN_IF_ERROR(server.node->drive_host().Serve(request, answer));
      return answer;
    };
    ASSIGN_OR_RETURN(response, Call<peer::DriveResponse>({.timeout = timeout}, serve));
    return absl::OkStatus();
  }

  absl::Status Report(const peer::ReportRequest& request, peer::ReportResponse& response) override {
    const auto serve = [ticket = request.heal_ticket()](Server& server) {
      return ReportOwnPart(*server.node, Now(), ticket);
    };
    ASSIGN_OR_RETURN(response, Call<peer::ReportResponse>({.timeout = kReportTimeout}, serve));
    return absl::OkStatus();
  }

  // The messages of the answer travel together.
  absl::Status Shards(peer::ShardRequest request, std::span<const absl::string_view> payload,
                      absl::FunctionRef<bool(peer::ShardResponse&)> take) override {
    using Answers = std::vector<peer::ShardResponse>;
    request.set_payload(absl::StrJoin(payload, ""));
    request.set_payload_bytes(request.payload().size());
    const auto serve = [request](Server& server) -> absl::StatusOr<Answers> {
      Answers sent;
      RETURN_IF_ERROR(ServeShards(server.store(), request, [&](const peer::ShardResponse& answer) {
        sent.push_back(answer);
        return true;
      }));
      return sent;
    };
    ASSIGN_OR_RETURN(Answers answers, Call<Answers>({.may_repeat = true}, serve));
    for (peer::ShardResponse& answer : answers) {
      if (!take(answer)) return absl::UnavailableError("the call was cancelled");
    }
    return absl::OkStatus();
  }

  void Sever() override { *severed_ = true; }

 private:
  template <typename T>
  absl::StatusOr<T> Call(CallOptions options,
                         const std::function<absl::StatusOr<T>(Server&)>& serve) {
    if (*severed_) return absl::UnavailableError(absl::StrCat("server ", peer_.name(), " is down"));
    options.cancelled = severed_;
    return peer_.Call<T>(options, serve);
  }

  Machine& peer_;
  const std::shared_ptr<bool> severed_ = std::make_shared<bool>();
};

}  // namespace

PeerLinks::Opener SimulatedLinks(World& world) {
  return [&world](const std::string& /*name*/, const std::string& address) {
    return std::make_shared<SimulatedLink>(world.MachineNamed(address));
  };
}

}  // namespace embank::sim
