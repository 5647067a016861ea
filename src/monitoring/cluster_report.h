// Asks every server of a cluster for its report, and merges the answers.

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

// Answers the RPC Peer.Report. A ticket other than zero also requests a healing.
peer::ReportResponse ReportOwnPart(Node& node, absl::Time started, uint64_t heal_ticket);

// These answer the RPCs GetStatus, Heal, SetParity and Drain.
v1::GetStatusResponse ReportCluster(Node& node, absl::Time started);
v1::HealResponse HealCluster(Node& node, uint64_t ticket);
absl::StatusOr<v1::SetParityResponse> SetClusterParity(Node& node, int parity);
absl::StatusOr<v1::DrainResponse> DrainServer(Node& node, const v1::DrainRequest& request);

}  // namespace embank
