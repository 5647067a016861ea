// Checks that a server's drive and the catalog in etcd belong to the same cluster, and recovers the
// catalog when etcd has lost its data.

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
  // Reads the drive, and writes nothing. FailedPrecondition: the drive belongs to another server,
  // or holds other files. The arguments must outlive the result.
  static absl::StatusOr<Admission> Read(Drive& drive, EtcdCatalog& catalog,
                                        const NodeOptions& options);

  // Labels a drive that holds the files of a new cluster already, unless it has a label.
  static absl::Status LabelForCluster(Drive& drive, uint64_t cluster, const std::string& name);

  // Makes one attempt to reach a catalog that this server can join, and returns OK once there is
  // one. If the options ask for it, this founds the cluster or takes part in recovering its
  // catalog. Unavailable: call again; the message says what it is waiting for. FailedPrecondition:
  // the server must not start.
  absl::Status FoundOrCheck(const ClusterView& view);

  // Checks that etcd has lost no data that this or another server has seen. If it has, this tells
  // the other servers through layout::kDistrustKey and returns FailedPrecondition. Otherwise it
  // records the view, so that a later rollback to before it is detected.
  absl::Status Trust(const ClusterView& view);

  // Labels a new drive once its cluster is formed. Nothing else may be stored on the drive before.
  absl::Status WriteLabel(const ClusterView& view);

  // Writes the label again if it is damaged. The next start would otherwise refuse the whole drive.
  absl::Status KeepLabel();

  // Updates the drive's copy of the catalog from a view that Trust has accepted. It writes at once
  // after an edit or if `at_once` is set, and otherwise at most every two seconds.
  absl::Status KeepCopy(const ClusterView& view, bool at_once);

  uint64_t drive_id() const { return label_.drive(); }

 private:
  Admission(Drive& drive, EtcdCatalog& catalog, const NodeOptions& options)
      : drive_(&drive), catalog_(&catalog), options_(&options) {}

  // Why the catalog cannot be trusted; empty if it can.
  std::string FindDistrustReason(const ClusterView& view) const;
  // FailedPrecondition: the drive is new, and its disk seems not to be mounted.
  absl::Status CheckDisk(const ClusterView& view) const;
  // Keeps servers of format 1 from joining. Unavailable: some are still up.
  absl::Status ShutOutFormat1(const ClusterView& view) const;
  absl::Status Found(const ClusterView& view);
  absl::Status Recover(const ClusterView& view);
  absl::Status Reinstall(const ClusterView& view, const ClusterView& copy);

  Drive* drive_;
  EtcdCatalog* catalog_;
  const NodeOptions* options_;
  stored::MemberLabel label_;  // The cluster's id is zero until a cluster has been seen.
  bool labelled_ = false;
  std::string mount_point_;  // Of the drive's file system.
  stored::CatalogCopy copy_;
  // The newest state of the catalog seen so far: its count of recoveries, then its count of
  // commits.
  std::pair<uint64_t, uint64_t> seen_;
  uint64_t copied_edit_ = 0;
  absl::Time copied_at_;
};

}  // namespace embank
