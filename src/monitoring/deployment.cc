#include "src/monitoring/deployment.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/node.h"
#include "src/monitoring/cluster_report.h"
#include "src/monitoring/status_report.h"
#include "src/store/layout.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using CheckpointInfos = std::vector<v1::CheckpointInfo>;

absl::StatusOr<CheckpointInfos> InfosOf(
    const absl::StatusOr<std::vector<stored::CheckpointRecord>>& records) {
  RETURN_IF_ERROR(records.status());
  CheckpointInfos infos(records->size());
  std::ranges::transform(*records, infos.begin(), &stored::CheckpointRecord::info);
  return infos;
}

std::string ObstacleIn(const v1::Redundancy& redundancy) {
  if (redundancy.losses_survived() < redundancy.parity_drives()) {
    return absl::StrFormat("the number of losses survived is %d, and should be %d",
                           redundancy.losses_survived(), redundancy.parity_drives());
  }
  return redundancy.healing() ? "pieces are being checked and rebuilt" : "";
}

class SingleServerDeployment final : public Deployment {
 public:
  SingleServerDeployment(Store& store, absl::Time started) : store_(store), started_(started) {}

  v1::GetStatusResponse GetStatus() const override { return ReportStatus(store_, started_); }

  v1::HealResponse Heal(uint64_t ticket) const override {
    v1::HealResponse response;
    response.set_done(store_.healer().Request(ticket));
    *response.mutable_redundancy() = ReportRedundancy(store_);
    return response;
  }

  absl::StatusOr<v1::SetParityResponse> SetParity(int parity) const override {
    RETURN_IF_ERROR(store_.storage().drive_catalog()->SetParity(parity));
    const Healer::Report healer = store_.healer().report();
    v1::SetParityResponse response;
    response.set_done(!healer.due && !healer.healing && healer.losses_survived == parity);
    *response.mutable_redundancy() = ReportRedundancy(store_);
    response.mutable_redundancy()->set_healing(healer.due || healer.healing);
    return response;
  }

  absl::StatusOr<v1::DrainResponse> Drain(const v1::DrainRequest& /*request*/) const override {
    return absl::FailedPreconditionError(
        "this server is no part of a cluster, so there is nowhere to drain to; see --etcd");
  }

  absl::StatusOr<v1::ShardMap> GetShardMap(
      const v1::GetShardMapRequest& /*request*/) const override {
    return v1::ShardMap();
  }

  std::string RolloutObstacle() const override { return ObstacleIn(ReportRedundancy(store_)); }

  absl::StatusOr<CheckpointInfos> KnownCheckpoints(const Namespace& space) const override {
    return InfosOf(space.checkpoints());
  }

  DriveRefs OwnDrives() const override { return store_.storage().drives().All(); }
  bool HasLease() const override { return true; }

 private:
  Store& store_;
  const absl::Time started_;
};

class ClusterDeployment final : public Deployment {
 public:
  ClusterDeployment(Node& node, absl::Time started) : node_(node), started_(started) {}

  v1::GetStatusResponse GetStatus() const override { return ReportCluster(node_, started_); }
  v1::HealResponse Heal(uint64_t ticket) const override { return HealCluster(node_, ticket); }

  absl::StatusOr<v1::SetParityResponse> SetParity(int parity) const override {
    return SetClusterParity(node_, parity);
  }

  absl::StatusOr<v1::DrainResponse> Drain(const v1::DrainRequest& request) const override {
    return DrainServer(node_, request);
  }

  absl::StatusOr<v1::ShardMap> GetShardMap(const v1::GetShardMapRequest& request) const override {
    RETURN_IF_ERROR(node_.CheckLease());
    return node_.MapOf(request.namespace_());
  }

  std::string RolloutObstacle() const override {
    const v1::GetStatusResponse status = GetStatus();
    for (const v1::GetStatusResponse::Shard& shard : status.shards()) {
      if (shard.owner().empty()) return absl::StrFormat("shard %s has no owner", shard.name());
    }
    return ObstacleIn(status.redundancy());
  }

  absl::StatusOr<CheckpointInfos> KnownCheckpoints(const Namespace& space) const override {
    std::vector<Catalog::Entry> entries =
        node_.view()->image->Under(layout::CheckpointKeys(space.uid()));
    std::ranges::sort(entries, {}, &Catalog::Entry::revision);
    return InfosOf(ParseEntries<stored::CheckpointRecord>(entries));
  }

  DriveRefs OwnDrives() const override {
    const DriveSet& drives = node_.store().storage().drives();
    DriveRefs own = drives.All();
    const std::vector<DriveReport> reports = drives.reports();
    std::erase_if(own, [&](const DriveRef& ref) {
      return reports[ref.index].retired || reports[ref.index].path != node_.options().name;
    });
    return own;
  }

  bool HasLease() const override { return node_.CheckLease().ok(); }

 private:
  Node& node_;
  const absl::Time started_;
};

}  // namespace

std::unique_ptr<Deployment> Deployment::OfSingleServer(Store& store, absl::Time started) {
  return std::make_unique<SingleServerDeployment>(store, started);
}

std::unique_ptr<Deployment> Deployment::OfCluster(Node& node, absl::Time started) {
  return std::make_unique<ClusterDeployment>(node, started);
}

}  // namespace embank
