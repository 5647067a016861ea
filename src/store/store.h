// Everything that one server keeps: its namespaces, on its drives and within one memory budget.

#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "src/store/maintenance/healer.h"
#include "src/store/maintenance/maintenance.h"
#include "src/store/memory_plan.h"
#include "src/store/namespace.h"
#include "storage/pool/storage.h"

namespace embank {

struct StoreOptions {
  std::string work_folder;         // For the shards' working copies. Disposable.
  std::optional<uint32_t> shards;  // For new namespaces. By default 8, or 4 for each server.
  MemoryPlan memory = MemoryPlan::For(2 * kGiB);
  SyncMode sync = SyncMode::kInterval;
  SnapshotPolicy policy;
  HealerOptions healer;
  bool accept_lost_tail = false;  // See ReplayOptions.
};

// InvalidArgument: `name` could not safely be part of a path.
absl::Status CheckPathName(absl::string_view kind, const std::string& name, size_t most_bytes);

inline std::string NamespaceOrDefault(const std::string& name) {
  return name.empty() ? "default" : name;
}

// Thread-safe. Destroying it without Shutdown is as safe as a crash.
class Store {
 public:
  // Recovers every shard. In a `cluster` it has no namespace until it Follows the catalog, and
  // opens no shard by itself. The storage and the cluster outlive the store.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Storage& storage, StoreOptions options,
                                                     Cluster* cluster = nullptr);

  // For a cluster: makes the namespaces those of this copy of the catalog. One call at a time.
  absl::Status Follow(const std::map<std::string, Catalog::Entry>& entries);
  // Removes the working copies of generations that are gone. False: a restore is running.
  bool TidyWorkingCopies() ABSL_LOCKS_EXCLUDED(edit_mu_);

  // Syncs every journal, and takes snapshots so that the next start has nothing to replay. No
  // call may be running. Fails only if acknowledged changes may not be on the disk.
  absl::Status Shutdown();

  // Null if there is no such namespace. An empty name means "default".
  // FailedPrecondition: it is of a later generation than the caller's, which is not zero.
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

  // These follow the RPCs of the same names.
  absl::StatusOr<v1::TableInfo> CreateTable(const std::string& name,
                                            const v1::TableDefinition& definition,
                                            uint64_t generation = 0);
  absl::Status DropNamespace(const std::string& name, uint64_t uid);
  absl::StatusOr<v1::Writer> OpenWriter();

  // Fills the new shards at these addresses, with Shard::Seed.
  using Seeder =
      absl::FunctionRef<absl::Status(const ShardContext&, const std::vector<ShardAddress>&)>;

  // Replaces the namespace that `next` names with a new generation, or creates it, in one commit;
  // `next` lacks its uid and generation. Other namespaces cannot be created or dropped meanwhile.
  // The caller keeps checkpoints of that namespace from being taken or deleted.
  absl::StatusOr<std::shared_ptr<Namespace>> Replace(stored::NamespaceRecord next,
                                                     std::vector<stored::TableRecord> tables,
                                                     Seeder seed);

  // Removes the files that neither the namespace nor its checkpoints need; a failure is logged, and
  // leaves them for the next time. The same condition holds as for Replace.
  void CollectGarbage(Namespace& space);

  // Checks a caller's writer, if it has one. Aborted: this store did not issue it.
  absl::StatusOr<std::optional<RequestId>> CheckWriter(const v1::Writer& writer) const;

  // ResourceExhausted: writing this much more would use the space that snapshots need in order
  // to trim the journals. Also fails if too few drives are in use.
  absl::Status CheckSpace(uint64_t bytes) const;

  // CheckSpace, and that no drop or restore that failed can still take the change away.
  absl::Status CheckWritable(uint64_t bytes) const;

  // The part of CheckSpace that is about this server's working copies.
  absl::Status CheckWorkSpace(uint64_t bytes) const;

  Cluster* cluster() const { return cluster_; }
  const StoreOptions& options() const { return options_; }
  Storage& storage() const { return storage_; }
  Healer& healer() const { return *healer_; }
  CacheBudget& cache() const { return cache_; }
  const BlockCache& blocks() const { return blocks_; }

 private:
  Store(Storage& storage, StoreOptions options, Cluster* cluster);

  absl::Status Recover();
  absl::Status CountOpening();
  // Notes how much the next snapshots have to store, and tells whether space is low.
  bool MeasureSpace();
  absl::StatusOr<std::shared_ptr<Namespace>> FindOrCreate(const std::string& name);
  absl::StatusOr<std::shared_ptr<Namespace>> OpenNamespace(const Catalog::Entry& entry);
  std::shared_ptr<Namespace> Loaded(const std::string& name) const ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status CheckNamespaceCount(const std::string& added) const;
  // Logs a failure.
  void RemoveLeftovers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  // Gives `next` its uid and generation, and returns the key that stands for its being built.
  absl::StatusOr<Catalog::Entry> BeginGeneration(Namespace* previous,
                                                 stored::NamespaceRecord& next);
  absl::StatusOr<std::shared_ptr<Namespace>> BuildGeneration(
      Namespace* previous, const Catalog::Entry& building, const stored::NamespaceRecord& next,
      const std::vector<stored::TableRecord>& tables, Seeder seed);
  absl::Status Renew() ABSL_LOCKS_EXCLUDED(edit_mu_);
  NamespaceContext context();

  Storage& storage_;
  const StoreOptions options_;
  Cluster* const cluster_;
  Catalog& catalog_;
  const std::unique_ptr<Drive> work_;  // Only asked for its free space.
  mutable CacheBudget cache_;
  const BlockCache blocks_;
  uint64_t id_ = 0;  // Set once, by Open.
  std::atomic<uint64_t> last_writer_ = 0;
  std::atomic<uint64_t> unstored_bytes_ = 0;

  absl::Mutex edit_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held while a namespace is created or dropped.
  mutable absl::Mutex mu_;
  std::map<std::string, std::shared_ptr<Namespace>> namespaces_ ABSL_GUARDED_BY(mu_);

  // Last, so that their threads end first.
  std::unique_ptr<Maintenance> maintenance_;
  std::unique_ptr<Healer> healer_;
};

}  // namespace embank
