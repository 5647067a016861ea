// One job's tables and the shards that store them.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "src/cluster/local_shards.h"
#include "src/cluster/table_set.h"

namespace embank {

// Thread-safe. Each change to the tables is one commit to the catalog.
class Namespace {
 public:
  // Opens the namespace that a catalog entry describes, with its working copies in `work_root`.
  static absl::StatusOr<std::shared_ptr<Namespace>> Open(const ShardContext& context,
                                                         const Catalog::Entry& entry,
                                                         const std::string& work_root);

  // Opens a generation whose shards are seeded, but which is not in the catalog until Install.
  static absl::StatusOr<std::shared_ptr<Namespace>> Prepare(
      const ShardContext& context, const stored::NamespaceRecord& record,
      const std::vector<stored::TableRecord>& tables, const std::string& work_root);

  // What takes a namespace out of the catalog, leaving a key that says which files to remove.
  static Catalog::Transaction Removal(const stored::NamespaceRecord& record, uint64_t revision);

  const std::string& name() const { return fixed_.name(); }
  uint64_t uid() const { return fixed_.uid(); }
  uint64_t generation() const { return fixed_.generation(); }
  // As it was at the opening. Only its last table number can have changed since.
  const stored::NamespaceRecord& record() const { return fixed_; }
  uint32_t shard_count() const { return fixed_.shards(); }
  // 0 to shard_count() - 1.
  Owner::Shards all_shards() const { return all_shards_; }
  LocalShards& local() const { return local_; }
  std::shared_ptr<const TableSet> tables() const ABSL_LOCKS_EXCLUDED(tables_mu_);

  // Calls `visit` for each server that has some of these shards, all at once, and returns whether
  // any was another server.
  using Visitor = absl::FunctionRef<absl::Status(Owner&, Owner::Shards own)>;
  absl::StatusOr<bool> VisitOwners(Owner::Shards shards, Visitor visit) const;

  // Gathered from all shards.
  absl::StatusOr<Owner::FactsByTable> Facts() const;
  absl::StatusOr<TableFacts> FactsOf(const Table& table) const;

  // These five follow the RPCs of the same names.
  absl::StatusOr<v1::TableInfo> CreateTable(v1::TableDefinition definition);
  absl::StatusOr<v1::TableInfo> DescribeTable(const v1::TableRef& ref) const;
  absl::StatusOr<v1::TableInfo> SetOptimizer(const v1::TableRef& ref,
                                             const v1::Optimizer& optimizer);
  absl::Status DropTable(const v1::TableRef& ref);
  absl::StatusOr<std::vector<v1::TableInfo>> ListTables() const;

  // Changes a table's record. An error from `edit` leaves it as it was.
  absl::Status EditTable(const v1::TableRef& ref,
                         absl::FunctionRef<absl::Status(stored::TableRecord&)> edit);

  // Fixes the state of all shards and the tables that go with it, calls `cut`, and stores it,
  // calling `stored` after each shard. The shards keep the snapshots until their next Pin. The
  // result lacks only its name, uid and metadata.
  absl::StatusOr<stored::CheckpointRecord> Capture(absl::FunctionRef<void()> cut,
                                                   absl::FunctionRef<void()> stored);

  // In the order in which they were committed.
  absl::StatusOr<std::vector<stored::CheckpointRecord>> checkpoints() const;

  // Commits a transaction, unless the namespace was dropped or restored meanwhile.
  absl::Status CommitIfCurrent(Catalog::Transaction transaction);

  // Puts this prepared generation into the catalog in one commit, and retires `previous`, if any.
  absl::Status Install(Namespace* previous);

  // Commits the Removal, and retires the namespace.
  absl::Status Drop();

  // For Open alone.
  Namespace(Catalog& catalog, const stored::NamespaceRecord& record,
            std::vector<std::shared_ptr<Shard>> shards, TableSet::Entries tables);

 private:
  // Commits `transaction` together with the namespace's record, and then publishes `tables`.
  absl::Status Commit(Catalog::Transaction transaction, TableSet::Entries tables)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  // Closes the shards. Later calls fail with `reason`.
  void Retire(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  void Publish(TableSet::Entries tables, const absl::Status& gone = {})
      ABSL_LOCKS_EXCLUDED(tables_mu_);
  v1::TableInfo Describe(const TableSet& tables, const TableEntry& entry,
                         const TableFacts& facts) const;

  Catalog& catalog_;
  const stored::NamespaceRecord fixed_;
  std::vector<uint32_t> all_shards_;
  mutable LocalShards local_;

  absl::Mutex edit_mu_ ABSL_ACQUIRED_BEFORE(tables_mu_);
  stored::NamespaceRecord record_ ABSL_GUARDED_BY(edit_mu_);
  uint64_t revision_ ABSL_GUARDED_BY(edit_mu_) = 0;

  mutable absl::Mutex tables_mu_;
  std::shared_ptr<const TableSet> tables_ ABSL_GUARDED_BY(tables_mu_);
};

// A random number that is not zero.
uint64_t NewUid();

}  // namespace embank
