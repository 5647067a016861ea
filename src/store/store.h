// Everything that one server keeps: its namespaces, on its drives and within one memory budget.

#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/store/maintenance/healer.h"
#include "src/store/maintenance/journal_collector.h"
#include "src/store/maintenance/maintenance.h"
#include "src/store/memory_plan.h"
#include "src/store/namespace.h"
#include "src/store/opening.h"
#include "src/store/writer_pool.h"
#include "storage/base/mutex.h"
#include "storage/pool/storage.h"

namespace embank {

struct StoreOptions {
  std::string work_folder;         // For the shards' working copies. Disposable.
  std::optional<uint32_t> shards;  // For new namespaces. By default 8, or 4 for each server.
  MemoryPlan memory = MemoryPlan::For(2 * kGiB);
  SyncMode sync = SyncMode::kAlways;
  SnapshotPolicy policy;
  HealerOptions healer;
  bool accept_lost_tail = false;  // See ReplayOptions.
  // Reports the free space for the working copies. If null, `work_folder` is measured.
  std::shared_ptr<FileStore> work_disk;
};

// InvalidArgument: `name` could not safely be part of a path.
absl::Status CheckPathName(absl::string_view kind, const std::string& name, size_t most_bytes);

inline std::string NamespaceOrDefault(const std::string& name) {
  return name.empty() ? "default" : name;
}

// Thread-safe. Destroying it without Shutdown is as safe as a crash.
class Store {
 public:
  // For a single server. Recovers every shard. `storage` must outlive the store.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Storage& storage, StoreOptions options);
  // For a server of a cluster. `storage` and `cluster` must outlive the store. The store has no
  // namespaces until Follow is called, and opens no shard by itself.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Storage& storage, StoreOptions options,
                                                     Cluster& cluster);
  ~Store();

  // For a cluster: updates the store's namespaces to match this copy of the catalog. Calls must not
  // overlap. Follow never waits for a drive, so it closes the shards of dropped or restored
  // namespaces in the background.
  absl::Status Follow(const std::map<std::string, Catalog::Entry>& entries);
  // Whether a shard that Follow is closing in the background may still write to its files.
  bool is_closing_shards() const ABSL_LOCKS_EXCLUDED(mu_);
  void AwaitClosedShards() const ABSL_LOCKS_EXCLUDED(mu_);

  // Removes the working copies of generations that no longer exist. Returns false, and does
  // nothing, if a restore is running or shards are being closed.
  bool RemoveObsoleteWorkingCopies() ABSL_LOCKS_EXCLUDED(edit_mu_);

  // Syncs the journal, and takes snapshots so that the next start has nothing to replay. No
  // call may be running. Fails only if acknowledged changes may not be on the disk.
  absl::Status Shutdown();

  // Null if there is no such namespace. An empty name means "default". FailedPrecondition:
  // `generation` is not zero, and the namespace has since been restored to a later one.
  absl::StatusOr<std::shared_ptr<Namespace>> Find(const std::string& name,
                                                  uint64_t generation) const;

  // The same for a request that looks for `table`. NotFound: there is no such namespace.
  template <typename Request>
  absl::StatusOr<std::shared_ptr<Namespace>> Find(const Request& request,
                                                  const v1::TableRef& table) const {
    auto found = Find(request.namespace_(), request.generation());
    if (!found.ok() || *found != nullptr) return found;
    return TableSet(NamespaceOrDefault(request.namespace_()), {}).Resolve(table).status();
  }

  std::vector<std::shared_ptr<Namespace>> namespaces() const ABSL_LOCKS_EXCLUDED(mu_);
  std::vector<std::shared_ptr<Shard>> shards() const;

  // These implement the RPCs of the same names.
  absl::StatusOr<v1::TableInfo> CreateTable(const std::string& name,
                                            const v1::TableDefinition& definition,
                                            uint64_t generation = 0,
                                            const TableCreation& creation = {});
  absl::Status DropNamespace(const std::string& name, uint64_t uid);
  absl::StatusOr<v1::Writer> OpenWriter();

  // What the first snapshots of a new generation hold.
  struct Seeded {
    Owner::FactsByTable facts;
    // A checkpoint to add to the namespace, whose files have been put there.
    std::optional<stored::CheckpointRecord> checkpoint;
  };
  // Fills the shards of the new generation, at these addresses, with Shard::CreateFromDb.
  using Seeder = absl::FunctionRef<absl::StatusOr<Seeded>(
      const ShardContext&, const stored::NamespaceRecord& next, const std::vector<ShardAddress>&)>;

  // Builds a new generation of the namespace that `next` names, and switches to it in one commit.
  // The namespace is created if it does not exist. This function fills in the uid and generation of
  // `next`. No other namespace can be created or dropped meanwhile. The caller must keep
  // checkpoints of this namespace from being taken or deleted during the call.
  absl::StatusOr<std::shared_ptr<Namespace>> Replace(stored::NamespaceRecord next,
                                                     std::vector<stored::TableRecord> tables,
                                                     Seeder seed);

  // Removes the files that neither the namespace nor its checkpoints need. A failure is logged, and
  // leaves the files for the next call. As for Replace, the caller must keep checkpoints of the
  // namespace from being taken or deleted during the call.
  void CollectGarbage(Namespace& space);

  // Returns once no journal, working copy or newest snapshot has a row that was evicted from these
  // shards before the call. Unavailable: a drive or a server is away, or has not finished in time.
  absl::Status EraseEvicted(const Namespace& space, Owner::Shards shards);
  // One server's part in that, once the shards are compacted.
  absl::Status RemoveOldCopies(const Namespace& space, Owner::Shards shards) const;

  // Diagnoses the damaged working copies, and reopens the shards whose copies can be rebuilt. In a
  // cluster, the ShardReconciler does the reopening. Returns the first failure, and the next call
  // tries again.
  absl::Status RebuildWorkingCopies() ABSL_LOCKS_EXCLUDED(rebuild_mu_, edit_mu_);
  uint64_t rebuilt_working_copies() const { return rebuilt_working_copies_; }

  ShardContext shard_context() { return context().shards; }
  // As the function of opening.h.
  std::vector<absl::StatusOr<std::shared_ptr<Shard>>> OpenShards(
      std::span<const WantedShard> wanted);

  // Checks a caller's writer, if it has one. Aborted: this store did not issue it.
  absl::StatusOr<std::optional<RequestId>> CheckWriter(const v1::Writer& writer) const;

  // ResourceExhausted: writing this much more would use the space that snapshots need in order to
  // trim the journals, or a compaction in order to free what is dropped or evicted. Also fails if
  // too few drives are in use.
  absl::Status CheckSpace(uint64_t bytes) const;

  // Like CheckSpace, but also makes sure that a drop or restore whose commit reported a failure
  // cannot still take effect, which would discard the write.
  absl::Status CheckWritable(uint64_t bytes) const;
  // The same for an eviction, which may use the space that is kept free.
  absl::Status CheckMayEvict(uint64_t bytes) const;
  // CheckSpace for the last write that CheckWritable has refused, unless it has accepted one since.
  absl::Status CheckTakesWrites() const { return CheckSpace(refused_bytes_); }

  // The part of CheckSpace that is about this server's working copies.
  absl::Status CheckWorkSpace(uint64_t bytes) const;

  // Copies of other servers' shards give way well before writes would be refused. The first says
  // whether that many bytes may be added to them, and the second whether they may stay.
  absl::Status CheckRoomForStandbys(uint64_t bytes) const;
  bool has_room_for_standbys() const { return has_room_for_standbys_; }

  // Drawn at random when the store, or its cluster, was created.
  uint64_t id() const { return cluster_.id(); }
  Cluster& cluster() const { return cluster_; }
  const StoreOptions& options() const { return options_; }
  Storage& storage() const { return storage_; }
  const JournalKeeper& journals() const { return journals_; }
  Healer& healer() const { return *healer_; }
  WriterPool& own_writers() const { return own_writers_; }
  CacheBudget& cache() const { return cache_; }
  const BlockCache& blocks() const { return blocks_; }

 private:
  Store(Storage& storage, StoreOptions options, Cluster& cluster);

  absl::Status Recover();
  void StopThreads();
  // For a single server: opens every namespace of the catalog.
  absl::Status OpenAllNamespaces();
  // Updates what the checks of space go by, and returns whether disk space is low. If so, it
  // removes the journal's spare files.
  bool MeasureSpace();
  uint64_t reserved_bytes() const;  // On each disk.
  absl::StatusOr<std::shared_ptr<Namespace>> FindOrCreate(const std::string& name);
  absl::Status OpenNamespaces(const std::vector<Catalog::Entry>& entries);
  // One round of each kind of background work on the journals.
  void SyncJournal();
  void TrimJournals();
  std::shared_ptr<Namespace> Loaded(const std::string& name) const ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status CheckNamespaceCount(const std::string& added) const;
  void CloseInBackground(Namespace& space, const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);
  // Removes the files of dropped namespaces and obsolete working copies. A failure is only logged.
  void RemoveLeftovers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  // Gives `next` its uid and generation, and returns the catalog entry that marks the generation as
  // being built.
  absl::StatusOr<Catalog::Entry> BeginGeneration(Namespace* previous,
                                                 stored::NamespaceRecord& next);
  absl::StatusOr<std::shared_ptr<Namespace>> BuildGeneration(
      Namespace* previous, const Catalog::Entry& building, const stored::NamespaceRecord& next,
      std::vector<stored::TableRecord> tables, Seeder seed);
  // For a single server: opens a shard anew, after closing it if it is open.
  absl::Status Reopen(Namespace& space, uint32_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  // Calls RebuildWorkingCopies, and in a cluster waits for the rebuilt shards to be open again.
  void FinishRebuilding() ABSL_LOCKS_EXCLUDED(rebuild_mu_, edit_mu_);
  absl::Status ResolveOverdueUpdates() const;
  void DropIdleDrafts() const;
  absl::Status RewriteOnCurrentDrives() ABSL_LOCKS_EXCLUDED(edit_mu_);
  NamespaceContext context();

  Storage& storage_;
  const StoreOptions options_;
  std::unique_ptr<Cluster> single_server_;  // Owns `cluster_` on a single server. Otherwise null.
  Cluster& cluster_;
  Catalog& catalog_;
  const std::shared_ptr<FileStore> work_;  // Only asked for its free space.
  mutable CacheBudget cache_;
  const BlockCache blocks_;
  BackgroundPause pause_;
  mutable WriterPool own_writers_{cluster_};
  JournalKeeper journals_;
  JournalCollector journal_collector_{storage_, cluster_, journals_};

  std::atomic<uint64_t> unstored_bytes_ = 0;
  std::atomic<uint64_t> largest_shard_bytes_ = 0;
  mutable std::atomic<uint64_t> refused_bytes_ = 0;
  std::atomic<bool> has_room_for_standbys_ = true;
  std::atomic<uint64_t> rebuilt_working_copies_ = 0;

  Mutex rebuild_mu_ ABSL_ACQUIRED_BEFORE(edit_mu_);

  Mutex edit_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held while a namespace is created or dropped.
  mutable Mutex mu_;
  std::map<std::string, std::shared_ptr<Namespace>> namespaces_ ABSL_GUARDED_BY(mu_);
  int closing_namespaces_ ABSL_GUARDED_BY(mu_) = 0;

  std::unique_ptr<Maintenance> maintenance_;
  std::unique_ptr<Healer> healer_;
};

}  // namespace embank
