// This server's part in a cluster.

#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "src/cluster/admission.h"
#include "src/cluster/peer/drive_host.h"
#include "src/cluster/peer_drive_monitor.h"
#include "src/cluster/session.h"
#include "src/cluster/session_monitor.h"
#include "src/cluster/shard_reconciler.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// Everything outside its process that a server depends on. The simulator supplies its own versions.
struct NodeEnvironment {
  std::shared_ptr<Drive> drive;  // It is not locked yet.
  std::shared_ptr<EtcdClient> etcd;
  PeerLinks::Opener open_link;
  uint32_t boot = 0;  // Differs after each start of the machine.
};

// Follows the catalog, and keeps the store, the set of drives and the ShardReconciler up to date
// with it. Thread-safe.
class Node final : public Cluster {
 public:
  // Returns once the cluster is formed and this server is up in it, however long etcd or the other
  // founding servers take. Cancelled: NodeOptions::interrupted returned true. FailedPrecondition:
  // etcd is too old or refuses this server, or the drive does not belong to the cluster.
  static absl::StatusOr<std::unique_ptr<Node>> Join(NodeOptions options,
                                                    NodeEnvironment environment,
                                                    StoreOptions store_options);
  // The same, with the real etcd and network that the options name.
  static absl::StatusOr<std::unique_ptr<Node>> Join(NodeOptions options,
                                                    std::shared_ptr<Drive> drive,
                                                    StoreOptions store_options);

  ~Node() override;

  // Hands this server's shards over to the other servers, and waits up to `patience` for that.
  // Shards that no other server can take stay here.
  void HandOver(absl::Duration patience);
  // Takes snapshots of the remaining shards, and ends the session. No client's call may be running.
  void Leave();

  Store& store() const { return *store_; }
  DriveHost& drive_host() const { return *drive_host_; }
  const NodeOptions& options() const { return options_; }
  std::shared_ptr<const ClusterView> view() const ABSL_LOCKS_EXCLUDED(view_mu_);
  std::shared_ptr<PeerLink> LinkTo(const std::string& name) const { return links_->To(name); }
  uint64_t shards_opened() const { return reconciler_->arrivals(); }

  // Returns etcd's error if it refused this server's last test write, as it does when its quota is
  // full. The server keeps serving meanwhile, but cannot take snapshots, make edits or open shards.
  absl::Status CheckEtcdWritable() const ABSL_LOCKS_EXCLUDED(view_mu_);

  // These implement the RPCs GetShardMap and Drain. EditMembership only changes the catalog, and
  // does not wait for shards to move.
  v1::ShardMap MapOf(const std::string& namespace_name) const;
  absl::Status EditMembership(const v1::DrainRequest& request);
  // Returns once every server writes with this parity. Their healers then code their files anew.
  absl::Status SetParity(int parity);
  // Records that a server which is draining in `view` has nothing left that the cluster needs.
  absl::Status MarkDrained(const ClusterView& view, const std::string& name);

  bool assigns_shards() const override { return true; }
  absl::Status CheckLease() const override ABSL_LOCKS_EXCLUDED(view_mu_);
  absl::Status Refresh() override ABSL_LOCKS_EXCLUDED(refresh_mu_, view_mu_);
  absl::StatusOr<CatalogListing> ReadCatalog() override;
  absl::Status Announce() override;
  absl::Status AwaitClosedShards(absl::Duration timeout) override;
  absl::StatusOr<std::vector<Share>> Locate(const stored::NamespaceRecord& space,
                                            Owner::Shards shards) override;
  absl::Status RemoveOldCopiesElsewhere(const stored::NamespaceRecord& space,
                                        Owner::Shards shards) override;
  absl::StatusOr<Lock> LockNamespace(const std::string& name) override
      ABSL_LOCKS_EXCLUDED(locks_mu_);
  uint64_t session() const override { return session_->id(); }
  bool IsLive(uint64_t session) const override;
  uint64_t id() const override { return id_; }
  absl::StatusOr<uint64_t> NewWriterNumber() override;
  bool MayHaveIssued(uint64_t /*writer*/) const override { return true; }
  uint32_t servers() const override { return view()->servers.size(); }
  bool HasSuccessors() const override;

 private:
  Node(NodeOptions options, const NodeEnvironment& environment);

  absl::Status Start(NodeEnvironment environment, StoreOptions store_options);
  // Calls `step` with fresh views until it succeeds, and logs what it waits for.
  absl::Status RetryUntilReady(
      absl::FunctionRef<absl::Status(const std::shared_ptr<const ClusterView>&)> step);
  absl::Status AwaitFounders(const ClusterView& view);
  absl::Status Follow(const std::shared_ptr<const ClusterView>& fresh)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(refresh_mu_);
  void KeepFollowing() ABSL_LOCKS_EXCLUDED(view_mu_);
  void ProbeWrites() ABSL_LOCKS_EXCLUDED(view_mu_);
  // Saves the copy of the catalog, and publishes this server's state and the last edit that it has
  // applied.
  absl::Status Acknowledge() ABSL_LOCKS_EXCLUDED(refresh_mu_);
  stored::LiveRecord::State StateOf(const ClusterView& view) const;
  void ReleaseStaleLocks(const ClusterView& present) ABSL_LOCKS_EXCLUDED(locks_mu_);
  void NotifyChanged() ABSL_LOCKS_EXCLUDED(view_mu_);
  // Waits for a view for which `holds` is true. Returns false if there is none by the deadline.
  bool AwaitView(absl::Time deadline, absl::FunctionRef<bool(const ClusterView&)> holds) const
      ABSL_LOCKS_EXCLUDED(view_mu_);

  const NodeOptions options_;
  const std::shared_ptr<EtcdCatalog> catalog_;
  const std::shared_ptr<PeerLinks> links_;
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> distrusted_ = false;

  Mutex refresh_mu_ ABSL_ACQUIRED_BEFORE(view_mu_);
  std::optional<Admission> admission_ ABSL_GUARDED_BY(refresh_mu_);

  mutable Mutex view_mu_;
  std::shared_ptr<const ClusterView> view_ ABSL_GUARDED_BY(view_mu_);
  absl::Status refresh_error_ ABSL_GUARDED_BY(view_mu_);  // Why the last refresh failed.
  absl::Status write_refusal_ ABSL_GUARDED_BY(view_mu_);
  bool changed_ ABSL_GUARDED_BY(view_mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(view_mu_) = false;

  Mutex locks_mu_;
  std::set<std::string> locks_ ABSL_GUARDED_BY(locks_mu_);  // Keys that are held or being taken.

  // Set once, by Start. Each depends only on those above it, so they are destroyed in a safe order.
  uint64_t id_ = 0;
  std::shared_ptr<Drive> drive_;
  std::shared_ptr<DriveHost> drive_host_;
  std::unique_ptr<Session> session_;
  std::shared_ptr<PeerDriveMonitor> drive_monitor_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<ShardReconciler> reconciler_;
  std::unique_ptr<SessionMonitor> monitor_;
  std::vector<Thread> threads_;
};

}  // namespace embank
