// The questions and requests that concern a whole deployment, which is one server or a cluster.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"
#include "storage/erasure/drive_state.h"

namespace embank {

class Namespace;
class Node;
class Store;

// Thread-safe.
class Deployment {
 public:
  // The store or the node outlives the result. `started` is when this server started.
  static std::unique_ptr<Deployment> OfSingleServer(Store& store, absl::Time started);
  static std::unique_ptr<Deployment> OfCluster(Node& node, absl::Time started);

  virtual ~Deployment() = default;

  // These answer the RPCs of the same names. In a cluster, all but GetShardMap ask every server,
  // and may wait some seconds for one that hangs.
  virtual v1::GetStatusResponse GetStatus() const = 0;
  virtual v1::HealResponse Heal(uint64_t ticket) const = 0;
  virtual absl::StatusOr<v1::SetParityResponse> SetParity(int parity) const = 0;
  virtual absl::StatusOr<v1::DrainResponse> Drain(const v1::DrainRequest& request) const = 0;
  virtual absl::StatusOr<v1::ShardMap> GetShardMap(const v1::GetShardMapRequest& request) const = 0;

  // Why it is not safe to restart the next server; empty if it is. It may wait as GetStatus does.
  virtual std::string RolloutObstacle() const = 0;

  // A namespace's checkpoints, in the order in which they were committed. It never waits for etcd,
  // since metrics are served while that is down: a cluster's are those that this server last saw.
  virtual absl::StatusOr<std::vector<v1::CheckpointInfo>> KnownCheckpoints(
      const Namespace& space) const = 0;

  // The drives that are folders of this server.
  virtual DriveRefs OwnDrives() const = 0;

  // Whether this server may serve its shards. A single server needs no lease, and always may.
  virtual bool HasLease() const = 0;
};

}  // namespace embank
