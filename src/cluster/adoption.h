// Founds a cluster on the store that a single server has left on its drive.

#pragma once

#include <memory>
#include <optional>

#include "src/cluster/options.h"
#include "src/cluster/view.h"
#include "src/store/store.h"

namespace embank {

// The store stays a single server's until etcd has accepted it as a new cluster. From then on it is
// the cluster's, and a start that is interrupted goes on where it has stopped. Not thread-safe.
class Adoption {
 public:
  // nullopt if the drive has no such store. Otherwise this recovers the store, so that its
  // snapshots have everything. FailedPrecondition: the store has several drives, or the options
  // found no cluster. `options` must outlive the result.
  static absl::StatusOr<std::optional<Adoption>> Begin(const std::shared_ptr<Drive>& drive,
                                                       uint32_t boot, const NodeOptions& options,
                                                       const StoreOptions& store_options);

  // Makes one attempt to put the store into the catalog, and to make the drive one of the cluster.
  // Aborted, Unavailable: call again with a new view. FailedPrecondition: there is another cluster.
  absl::Status Found(EtcdCatalog& catalog, const ClusterView& view);

  // Call this once the drive has a copy of the formed cluster's catalog.
  absl::Status Finish();

 private:
  Adoption(std::shared_ptr<Drive> drive, const NodeOptions& options)
      : drive_(std::move(drive)), options_(&options) {}

  absl::Status ConvertDrive();

  std::shared_ptr<Drive> drive_;
  const NodeOptions* options_;
  stored::CatalogImage image_;
  stored::StoreRecord store_;
};

}  // namespace embank
