// The calls about a cluster's servers, apart from how they travel.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"

namespace embank {
namespace peer {
class ReportResponse;
}  // namespace peer

class Node;

// As Peer.Report.
peer::ReportResponse ReportOwnPart(Node& node, absl::Time started, uint64_t heal_ticket);

// These follow the RPCs GetStatus, Heal, Drain and GetShardMap. The first three ask every server.
v1::GetStatusResponse ReportCluster(Node& node, absl::Time started);
v1::HealResponse HealCluster(Node& node, uint64_t ticket);
absl::StatusOr<v1::DrainResponse> Drain(Node& node, const v1::DrainRequest& request);
absl::StatusOr<v1::ShardMap> MapShards(const Node& node, const v1::GetShardMapRequest& request);

}  // namespace embank
