// One job's tables and the shards that store them.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/store/cluster.h"
#include "src/store/local_shards.h"
#include "src/store/table_set.h"
#include "storage/base/mutex.h"

namespace embank {

// What the namespaces of a server share. The referenced objects must outlive the namespaces.
struct NamespaceContext {
  ShardContext shards;
  std::string work_root;  // For the working copies.
  Cluster& cluster;
};

// The fields of the RPC CreateTable that say what to do about an existing table.
struct TableCreation {
  v1::CreateTableRequest::IfExists if_exists = v1::CreateTableRequest::OPEN;
  uint64_t line = 0;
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

  // Reads the state from the namespace's entry and those of its tables. The `known` tables of the
  // same generation are not parsed again unless they have changed.
  static absl::StatusOr<State> StateOf(const Catalog::Entry& entry,
                                       const std::vector<Catalog::Entry>& tables,
                                       const TableSet::Entries& known = {});

  // The transaction that removes a namespace from the catalog. It leaves a layout::DroppedKey,
  // which says that the namespace's files are to be removed.
  static Catalog::Transaction Removal(const stored::NamespaceRecord& record, uint64_t revision);

  // No shard is open here at first.
  Namespace(NamespaceContext context, State state);

  const std::string& name() const { return fixed_.name(); }
  uint64_t uid() const { return fixed_.uid(); }
  uint64_t generation() const { return fixed_.generation(); }
  // The record as of construction. Only its counters can be outdated.
  const stored::NamespaceRecord& record() const { return fixed_; }
  uint32_t shard_count() const { return fixed_.shards(); }
  // 0 to shard_count() - 1.
  Owner::Shards all_shards() const { return all_shards_; }
  LocalShards& local() const { return local_; }
  std::shared_ptr<const TableSet> tables() const ABSL_LOCKS_EXCLUDED(state_mu_);
  uint64_t revision() const ABSL_LOCKS_EXCLUDED(state_mu_);
  bool IsDropped(uint32_t table) const ABSL_LOCKS_EXCLUDED(state_mu_);

  // Claims a shard, for Shard::Open. The namespace must outlive the opening.
  absl::StatusOr<Shard::Opening> Claim(uint32_t index, const ClaimTerms& terms) const;
  // Makes the local shards drop the tables that are no longer in the catalog.
  void ForgetDroppedTables() const;
  // Makes the local shards keep the snapshots that checkpoints need, and remove other old
  // snapshots.
  absl::Status PinCheckpoints() const;

  // Adopts `state`, which is of this generation, unless it is no newer than the current state.
  void Follow(State state) ABSL_LOCKS_EXCLUDED(state_mu_);
  // Makes later calls fail with `reason`, without waiting for anything. Returns the local shards,
  // which the caller must close.
  std::vector<std::shared_ptr<Shard>> StopServing(const absl::Status& reason)
      ABSL_LOCKS_EXCLUDED(state_mu_);
  // Calls StopServing and closes the shards, which waits for their uploads.
  void Retire(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(state_mu_);

  // Calls `visit` concurrently for each server that owns some of `shards`, which must be in
  // ascending order. Returns whether any of them was another server. If a shard is moving between
  // servers, this waits up to a second for it.
  using Visitor = absl::FunctionRef<absl::Status(Owner&, Owner::Shards own)>;
  absl::StatusOr<bool> VisitOwners(Owner::Shards shards, Visitor visit) const;

  // Asks all owners of these shards, and adds up their votes. `forwarded` is set if any of them
  // was another server.
  using Question = absl::FunctionRef<absl::StatusOr<Votes>(Owner&, Owner::Shards own)>;
  absl::StatusOr<Votes> Poll(Owner::Shards shards, Question ask, bool* forwarded = nullptr) const;

  // Asks the other shards about the transactions that have been pending here for some time, or
  // since before their shard was opened, and commits or aborts those whose outcome is known. One
  // that has lacked a part for long is refused.
  absl::Status ResolveOverdueUpdates() const;

  // Commits or refuses the pending transactions here for which `is_chosen` is true.
  absl::Status SettleUpdates(PendingUpdates::Filter is_chosen) const;
  absl::Status SettleAllUpdates() const;

  // Adds up the table's facts from all shards.
  absl::StatusOr<TableFacts> FactsOf(const Table& table) const;
  // The same for all tables, and for some shards.
  absl::StatusOr<Owner::FactsByTable> Facts(Owner::Shards shards) const;

  // These seven implement the RPCs of the same names. `may_drop` is the caller's permission.
  absl::StatusOr<v1::TableInfo> CreateTable(const v1::TableDefinition& definition,
                                            const TableCreation& creation = {});
  absl::StatusOr<v1::TableInfo> ReplaceTable(uint64_t line, const absl::Status& may_drop);
  absl::StatusOr<v1::TableInfo> AlterTable(const v1::AlterTableRequest& request);
  absl::StatusOr<v1::TableInfo> DescribeTable(const v1::TableRef& ref) const;
  absl::StatusOr<v1::TableInfo> SetOptimizer(const v1::TableRef& ref,
                                             const v1::Optimizer& optimizer);
  absl::Status DropTable(const v1::TableRef& ref);
  absl::StatusOr<std::vector<v1::TableInfo>> ListTables() const;
  // Like ListTables, but with the facts of the local shards only.
  std::vector<v1::TableInfo> ListLocalTables() const;

  // Drops the drafts that have not changed for an hour, as earlier calls have seen them. Calls must
  // not overlap.
  absl::Status DropIdleDrafts();

  // Changes a table's record. An error from `edit` leaves it as it was.
  absl::Status EditTable(const v1::TableRef& ref,
                         absl::FunctionRef<absl::Status(stored::TableRecord&)> edit);

  // An edit that has not been committed yet.
  struct Draft {
    stored::NamespaceRecord record;
    TableSet::Entries tables;          // As TableSet::all.
    Catalog::Transaction transaction;  // Other writes. The record is put too, unless it is erased.
    absl::Status retirement;  // Set if the edit ends this generation. Later calls fail with it.
    // If false, nothing is committed.
    bool is_needed = true;
  };
  // Lets `edit` change a draft of the current state, commits the draft, and returns the revision
  // once all servers have applied it. If another server commits first, `edit` is called again on
  // the new state. Fails if the namespace was dropped or restored.
  absl::StatusOr<uint64_t> Edit(absl::FunctionRef<absl::Status(Draft&)> edit)
      ABSL_LOCKS_EXCLUDED(edit_mu_);

  // Takes the snapshots for a checkpoint. It fixes the contents of all shards and the tables'
  // definitions, calls `cut`, and then stores the snapshots, calling `stored` after each shard. The
  // shards keep the snapshots until the pin revision (see layout::PinKey) rises above
  // `pin_revision`. The caller fills in the result's name, uid and metadata.
  absl::StatusOr<stored::CheckpointRecord> Capture(uint64_t pin_revision,
                                                   absl::FunctionRef<void()> cut,
                                                   absl::FunctionRef<void()> stored);

  // In the order in which they were committed.
  absl::StatusOr<std::vector<stored::CheckpointRecord>> checkpoints() const;

  // Commits the Removal, and retires the namespace.
  absl::Status Drop();

 private:
  State state() const ABSL_LOCKS_EXCLUDED(state_mu_);
  absl::StatusOr<uint64_t> EditOnce(absl::FunctionRef<absl::Status(Draft&)> edit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(edit_mu_);
  // Facts for a caller who is told the steps of these tables. Every owner learns of that.
  absl::StatusOr<Owner::FactsByTable> ReportFacts(const TableSet::Entries& tables) const;
  // The TableRecord::changes_from of a table that replaces the one of this name.
  absl::StatusOr<int64_t> ChangesFromAfter(const std::string& name) const;

  // Brings the shards to a state that has each update whole or not at all, and keeps them there.
  // Fills in each shard's ticket for Owner::Capture. After a failure too, the caller releases them.
  absl::Status HoldAllShards(std::vector<uint64_t>& tickets) const;
  void ReleaseShards(const std::vector<uint64_t>& tickets) const;
  std::vector<v1::TableInfo> Describe(const TableSet& tables, Owner::FactsByTable facts) const;

  const NamespaceContext context_;
  const stored::NamespaceRecord fixed_;
  std::vector<uint32_t> all_shards_;
  mutable LocalShards local_;
  // For each draft's uid, its version, and since when it has had that. Only DropIdleDrafts uses it.
  std::map<uint64_t, std::pair<uint64_t, absl::Time>> seen_drafts_;

  Mutex edit_mu_ ABSL_ACQUIRED_BEFORE(state_mu_);
  mutable Mutex state_mu_;
  State state_ ABSL_GUARDED_BY(state_mu_);
};

// A random number that is not zero.
uint64_t NewUid();

}  // namespace embank
