// Whether a server's drive and etcd belong together, and what to do when etcd has lost its data.

#pragma once

#include <string>
#include <utility>

#include "src/cluster/options.h"
#include "src/cluster/view.h"
#include "storage/drive/drive.h"

namespace embank {

// Keeps the two files that tie a drive to its cluster: a label, and a copy of the catalog. Not
// thread-safe.
class Admission {
 public:
  // Reads the drive, and writes nothing. FailedPrecondition: it is another server's, or holds
  // something else. The arguments outlive the result.
  static absl::StatusOr<Admission> Read(Drive& drive, EtcdCatalog& catalog,
                                        const NodeOptions& options);

  // One step towards a catalog that this server can join: founds the cluster, or takes part in its
  // recovery, if the options ask for that. Unavailable: says what it waits for. FailedPrecondition:
  // the server must not start.
  absl::Status Approach(const ClusterView& view);

  // FailedPrecondition: etcd has lost data that this or another server has seen. It tells the
  // others. Otherwise the catalog must not fall behind this view from now on.
  absl::Status Trust(const ClusterView& view);

  // Labels a new drive, once its cluster is formed. Nothing else may be stored on it before.
  absl::Status Settle(const ClusterView& view);

  // Makes the copy as new as a trusted view: at once after an edit, and otherwise now and then.
  absl::Status KeepCopy(const ClusterView& view, bool at_once);

  uint64_t drive_id() const { return label_.drive(); }

 private:
  Admission(Drive& drive, EtcdCatalog& catalog, const NodeOptions& options)
      : drive_(&drive), catalog_(&catalog), options_(&options) {}

  // Why the catalog cannot be trusted; empty if it can.
  std::string Objection(const ClusterView& view) const;
  absl::Status Found(const ClusterView& view);
  absl::Status Recover(const ClusterView& view);
  absl::Status Reinstall(const ClusterView& view, const ClusterView& copy);

  Drive* drive_;
  EtcdCatalog* catalog_;
  const NodeOptions* options_;
  stored::MemberLabel label_;  // Its cluster is zero until one has been seen.
  bool labelled_ = false;
  stored::CatalogCopy copy_;
  // How far the catalog has been seen to be: its recoveries, and then its commits.
  std::pair<uint64_t, uint64_t> seen_;
  uint64_t copied_edit_ = 0;
  absl::Time copied_at_;
};

}  // namespace embank
