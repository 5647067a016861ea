// This server's part in a cluster.

#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "src/cluster/admission.h"
#include "src/cluster/peer/drive_host.h"
#include "src/cluster/shard_reconciler.h"
#include "src/cluster/peer_drive_monitor.h"
#include "src/cluster/session.h"

namespace embank {

// Follows the catalog, and has the store, the drives and the keeper follow it. Thread-safe.
class Node final : public Cluster {
 public:
  // Returns once the cluster is formed and this server is up in it, however long etcd or the other
  // founders take. `drive` is not locked yet. Cancelled: the options said so.
  static absl::StatusOr<std::unique_ptr<Node>> Join(NodeOptions options,
                                                    std::shared_ptr<Drive> drive,
                                                    StoreOptions store_options);
  ~Node();

  // Gives the shards to the other servers, as far as they can take them within that time.
  void HandOver(absl::Duration patience);
  // Stores the shards that are left, and ends the session. No client's call may be running.
  void Leave();

  Store& store() const { return *store_; }
  DriveHost& drive_host() const { return *drive_host_; }
  const NodeOptions& options() const { return options_; }
  std::shared_ptr<const ClusterView> view() const ABSL_LOCKS_EXCLUDED(view_mu_);
  std::shared_ptr<PeerLink> LinkTo(const std::string& name) const { return links_->To(name); }
  uint64_t shards_opened() const { return keeper_->arrivals(); }

  // These follow the RPCs GetShardMap and Drain. The second only changes the catalog.
  v1::ShardMap MapOf(const std::string& namespace_name) const;
  absl::Status Reassign(const v1::DrainRequest& request);

  absl::Status CheckLease() const override ABSL_LOCKS_EXCLUDED(view_mu_);
  absl::Status Refresh() override ABSL_LOCKS_EXCLUDED(refresh_mu_, view_mu_);
  absl::Status Announce() override;
  absl::StatusOr<std::vector<Share>> Locate(const stored::NamespaceRecord& space,
                                            Owner::Shards shards) override;
  absl::StatusOr<Lock> LockNamespace(const std::string& name) override
      ABSL_LOCKS_EXCLUDED(locks_mu_);
  uint64_t session() const override { return session_->id(); }
  bool IsLive(uint64_t session) const override;
  uint64_t id() const override { return id_; }
  absl::StatusOr<uint64_t> NewWriterNumber() override;
  uint32_t servers() const override { return view()->servers.size(); }
  bool HasSuccessors() const override;

 private:
  Node(NodeOptions options, const std::shared_ptr<EtcdClient>& etcd);

  absl::Status Start(std::shared_ptr<Drive> drive, StoreOptions store_options);
  // Calls `step` with fresh views until it succeeds, and logs what it waits for.
  absl::Status Persist(
      absl::FunctionRef<absl::Status(const std::shared_ptr<const ClusterView>&)> step);
  absl::Status AwaitFounders(const ClusterView& view);
  absl::Status Follow(const std::shared_ptr<const ClusterView>& fresh)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(refresh_mu_);
  void KeepFollowing() ABSL_LOCKS_EXCLUDED(view_mu_);
  // Tells the others what this server has followed, and how it is.
  absl::Status Acknowledge() ABSL_LOCKS_EXCLUDED(refresh_mu_);
  stored::LiveRecord::State StateOf(const ClusterView& view) const;
  void ReleaseStaleLocks(const ClusterView& present) ABSL_LOCKS_EXCLUDED(locks_mu_);
  void Ring() ABSL_LOCKS_EXCLUDED(view_mu_);
  // False if it does not hold by then.
  bool AwaitView(absl::Time deadline, absl::FunctionRef<bool(const ClusterView&)> holds) const
      ABSL_LOCKS_EXCLUDED(view_mu_);

  const NodeOptions options_;
  const std::shared_ptr<EtcdCatalog> catalog_;
  const std::shared_ptr<PeerLinks> links_ = std::make_shared<PeerLinks>(options_.credentials);
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> distrusted_ = false;

  absl::Mutex refresh_mu_ ABSL_ACQUIRED_BEFORE(view_mu_);
  std::optional<Admission> admission_ ABSL_GUARDED_BY(refresh_mu_);

  mutable absl::Mutex view_mu_;
  std::shared_ptr<const ClusterView> view_ ABSL_GUARDED_BY(view_mu_);
  absl::Status trouble_ ABSL_GUARDED_BY(view_mu_);  // Why the last refresh failed.
  bool rung_ ABSL_GUARDED_BY(view_mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(view_mu_) = false;

  absl::Mutex locks_mu_;
  std::set<std::string> locks_ ABSL_GUARDED_BY(locks_mu_);  // Keys that are held or being taken.

  // Set once, by Start. Each uses only those above it.
  uint64_t id_ = 0;
  std::shared_ptr<Drive> drive_;
  std::shared_ptr<DriveHost> drive_host_;
  std::unique_ptr<Session> session_;
  std::shared_ptr<ServerRoll> roll_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Keeper> keeper_;
  std::vector<std::jthread> threads_;
};

}  // namespace embank
