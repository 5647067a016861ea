// One job's tables and the shards that store them.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "src/store/cluster.h"
#include "src/store/local_shards.h"
#include "src/store/table_set.h"

namespace embank {

// What the namespaces of a server share. It outlives them.
struct NamespaceContext {
  ShardContext shards;
  std::string work_root;       // For the working copies.
  Cluster* cluster = nullptr;  // Null for a single server.
};

// One generation of a namespace. Each change to it is one commit to the catalog. Thread-safe.
class Namespace {
 public:
  // The namespace as of one revision of its key.
  struct State {
    stored::NamespaceRecord record;
    uint64_t revision = 0;  // Zero for a generation that is not in the catalog yet.
    std::shared_ptr<const TableSet> tables;
  };

  // Reads the state from the namespace's entry and those of its tables.
  static absl::StatusOr<State> StateOf(const Catalog::Entry& entry,
                                       const std::vector<Catalog::Entry>& tables);

  // What takes a namespace out of the catalog, leaving a key that says which files to remove.
  static Catalog::Transaction Removal(const stored::NamespaceRecord& record, uint64_t revision);

  // No shard is open here at first.
  Namespace(NamespaceContext context, State state);

  const std::string& name() const { return fixed_.name(); }
  uint64_t uid() const { return fixed_.uid(); }
  uint64_t generation() const { return fixed_.generation(); }
  // As it was at first. Only its last table number and last generation can have changed since.
  const stored::NamespaceRecord& record() const { return fixed_; }
  uint32_t shard_count() const { return fixed_.shards(); }
  // 0 to shard_count() - 1.
  Owner::Shards all_shards() const { return all_shards_; }
  LocalShards& local() const { return local_; }
  std::shared_ptr<const TableSet> tables() const ABSL_LOCKS_EXCLUDED(state_mu_);
  uint64_t revision() const ABSL_LOCKS_EXCLUDED(state_mu_);

  // Claims a shard and opens it. It is not among the local ones until the caller puts it there.
  absl::StatusOr<std::shared_ptr<Shard>> OpenShard(uint32_t index, ClaimTerms terms) const;
  // Opens them all, for a single server.
  absl::Status OpenAllShards();
  // Has the local shards forget the tables that are gone.
  void ForgetDroppedTables() const;
  // Has the local shards keep what the checkpoints need, and nothing else.
  absl::Status PinCheckpoints() const;

  // Takes a later state of this generation; ignores an earlier one.
  void Follow(State state) ABSL_LOCKS_EXCLUDED(state_mu_);
  // Closes the local shards. Later calls fail with `reason`.
  void Retire(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(state_mu_);

  // Calls `visit` for each server that has some of these shards, which ascend, all at once, and
  // returns whether any was another server. It waits a moment for a shard that is on its way.
  using Visitor = absl::FunctionRef<absl::Status(Owner&, Owner::Shards own)>;
  absl::StatusOr<bool> VisitOwners(Owner::Shards shards, Visitor visit) const;

  // Gathered from all shards.
  absl::StatusOr<TableFacts> FactsOf(const Table& table) const;

  // These five follow the RPCs of the same names.
  absl::StatusOr<v1::TableInfo> CreateTable(const v1::TableDefinition& definition);
  absl::StatusOr<v1::TableInfo> DescribeTable(const v1::TableRef& ref) const;
  absl::StatusOr<v1::TableInfo> SetOptimizer(const v1::TableRef& ref,
                                             const v1::Optimizer& optimizer);
  absl::Status DropTable(const v1::TableRef& ref);
  absl::StatusOr<std::vector<v1::TableInfo>> ListTables() const;
  // The same with the facts of the local shards alone.
  std::vector<v1::TableInfo> ListLocalTables() const;

  // Changes a table's record. An error from `edit` leaves it as it was.
  absl::Status EditTable(const v1::TableRef& ref,
                         absl::FunctionRef<absl::Status(stored::TableRecord&)> edit);

  // A change in the making.
  struct Draft {
    stored::NamespaceRecord record;
    TableSet::Entries tables;
    Catalog::Transaction transaction;  // Besides the record, which is put unless this erases it.
    absl::Status retirement;           // Set if the change ends this generation.
    bool is_needed = true;
  };
  // Commits what `edit` makes of the present state, and returns the revision once all servers know.
  // It starts over if another server was faster. Fails if the namespace was dropped or restored.
  absl::StatusOr<uint64_t> Edit(absl::FunctionRef<absl::Status(Draft&)> edit)
      ABSL_LOCKS_EXCLUDED(edit_mu_);

  // Fixes the state of all shards and the tables that go with it, calls `cut`, and stores it,
  // calling `stored` after each shard. The shards keep the snapshots until the turn after `turn`.
  // The result lacks only its name, uid and metadata.
  absl::StatusOr<stored::CheckpointRecord> Capture(uint64_t turn, absl::FunctionRef<void()> cut,
                                                   absl::FunctionRef<void()> stored);

  // In the order in which they were committed.
  absl::StatusOr<std::vector<stored::CheckpointRecord>> checkpoints() const;

  // Commits the Removal, and retires the namespace.
  absl::Status Drop();

 private:
  State state() const ABSL_LOCKS_EXCLUDED(state_mu_);
  bool IsDropped(uint32_t table) const ABSL_LOCKS_EXCLUDED(state_mu_);
  absl::StatusOr<uint64_t> EditOnce(absl::FunctionRef<absl::Status(Draft&)> edit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  absl::StatusOr<Owner::FactsByTable> Facts() const;
  std::vector<v1::TableInfo> Describe(const TableSet& tables, Owner::FactsByTable facts) const;

  const NamespaceContext context_;
  const stored::NamespaceRecord fixed_;
  std::vector<uint32_t> all_shards_;
  mutable LocalShards local_;

  absl::Mutex edit_mu_ ABSL_ACQUIRED_BEFORE(state_mu_);
  mutable absl::Mutex state_mu_;
  State state_ ABSL_GUARDED_BY(state_mu_);
};

// A random number that is not zero.
uint64_t NewUid();

}  // namespace embank
