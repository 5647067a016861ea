#include "src/cluster/namespace.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "src/cluster/layout.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

// How `wanted` differs from `existing`; empty if it does not.
std::string Differences(const v1::TableDefinition& existing, const v1::TableDefinition& wanted) {
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(existing, wanted);
  }
  report = std::string(absl::StripSuffix(report, "\n"));
  std::ranges::replace(report, '\n', ';');
  return report;
}

absl::Status CheckSameDefinition(const stored::TableRecord& existing,
                                 const v1::TableDefinition& wanted) {
  // A job that restarts creates its tables again as it first did, whatever it has set since.
  v1::TableDefinition first = existing.definition();
  *first.mutable_optimizer() = existing.first_optimizer();
  const std::string differences = Differences(existing.definition(), wanted);
  if (differences.empty() || Differences(first, wanted).empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s exists with another definition (%s); use the table as it is, change its optimizer with "
      "set_optimizer, drop it, or choose another name",
      TableLabel(wanted.name()), differences));
}

absl::StatusOr<std::vector<stored::CheckpointRecord>> ReadCheckpoints(Catalog& catalog,
                                                                      uint64_t uid) {
  ASSIGN_OR_RETURN(auto entries, catalog.List(layout::CheckpointKeys(uid)));
  std::ranges::sort(entries, {}, &Catalog::Entry::revision);
  return ParseEntries<stored::CheckpointRecord>(entries);
}

}  // namespace

uint64_t NewUid() {
  return absl::Uniform<uint64_t>(absl::IntervalClosed, absl::BitGen(), 1, UINT64_MAX);
}

absl::StatusOr<std::shared_ptr<Namespace>> Namespace::Open(const ShardContext& context,
                                                           const Catalog::Entry& entry,
                                                           const std::string& work_root) {
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
  ASSIGN_OR_RETURN(const auto table_entries, context.catalog.List(layout::TableKeys(record)));
  ASSIGN_OR_RETURN(const auto tables, ParseEntries<stored::TableRecord>(table_entries));
  ASSIGN_OR_RETURN(auto opened, Prepare(context, record, tables, work_root));
  const absl::MutexLock lock(&opened->edit_mu_);
  opened->revision_ = entry.revision;
  return opened;
}

absl::StatusOr<std::shared_ptr<Namespace>> Namespace::Prepare(
    const ShardContext& context, const stored::NamespaceRecord& record,
    const std::vector<stored::TableRecord>& tables, const std::string& work_root) {
  TableSet::Entries entries;
  std::set<uint32_t> live_tables;
  for (const stored::TableRecord& table : tables) {
    live_tables.insert(table.number());
    ASSIGN_OR_RETURN(entries.emplace_back(), TableEntry::Make(table));
  }
  ASSIGN_OR_RETURN(const auto checkpoints, ReadCheckpoints(context.catalog, record.uid()));
  std::vector<std::shared_ptr<Shard>> shards;
  for (uint32_t index = 0; index < record.shards(); ++index) {
    const ShardAddress address = layout::AddressOf(record, index, work_root);
    auto shard = Shard::Open(context, address, live_tables,
                             layout::ManifestsIn(checkpoints, record.generation(), index));
    RETURN_IF_ERROR(Annotate(shard.status(), "cannot open shard " + address.name));
    shards.push_back(*std::move(shard));
  }
  return std::make_shared<Namespace>(context.catalog, record, std::move(shards),
                                     std::move(entries));
}

Namespace::Namespace(Catalog& catalog, const stored::NamespaceRecord& record,
                     std::vector<std::shared_ptr<Shard>> shards, TableSet::Entries tables)
    : catalog_(catalog),
      fixed_(record),
      all_shards_(record.shards()),
      local_(record.name(), record.shards()),
      record_(record) {
  std::iota(all_shards_.begin(), all_shards_.end(), 0);
  for (const uint32_t index : all_shards_) local_.Exchange(index, std::move(shards[index]));
  Publish(std::move(tables));
}

std::shared_ptr<const TableSet> Namespace::tables() const {
  const absl::ReaderMutexLock lock(&tables_mu_);
  return tables_;
}

void Namespace::Publish(TableSet::Entries tables, const absl::Status& gone) {
  auto next = std::make_shared<const TableSet>(name(), std::move(tables), gone);
  const absl::MutexLock lock(&tables_mu_);
  tables_.swap(next);
}

absl::Status Namespace::Commit(Catalog::Transaction transaction, TableSet::Entries tables) {
  RETURN_IF_ERROR(this->tables()->gone());
  transaction.expected_revisions[layout::NamespaceKey(name())] = revision_;
  transaction.puts[layout::NamespaceKey(name())] = record_.SerializeAsString();
  ASSIGN_OR_RETURN(revision_, catalog_.Commit(transaction));
  Publish(std::move(tables));
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> Namespace::CreateTable(v1::TableDefinition definition) {
  const absl::MutexLock lock(&edit_mu_);
  stored::TableRecord record;
  record.set_number(record_.last_table_number() + 1);
  record.set_uid(NewUid());
  ASSIGN_OR_RETURN(auto table, Table::Make(record.number(), definition));
  const std::shared_ptr<const TableSet> current = tables();
  TableSet::Entries entries = current->entries();
  if (const int position = current->PositionOf(definition.name()); position >= 0) {
    RETURN_IF_ERROR(CheckSameDefinition(entries[position]->record, definition));
    ASSIGN_OR_RETURN(const TableFacts facts, FactsOf(*entries[position]->table));
    return Describe(*current, *entries[position], facts);
  }
  if (entries.size() >= kMaxTablesPerNamespace) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "cannot create %s: namespace '%s' has %d tables, which is the limit; drop one, or use "
        "another namespace",
        TableLabel(definition.name()), name(), entries.size()));
  }
  *record.mutable_first_optimizer() = definition.optimizer();
  *record.mutable_definition() = std::move(definition);
  record_.set_last_table_number(record.number());
  const auto entry = std::make_shared<const TableEntry>(record, std::move(table));
  entries.push_back(entry);
  RETURN_IF_ERROR(
      Commit({.puts = {{layout::TableKey(fixed_, record.number()), record.SerializeAsString()}}},
             std::move(entries)));
  return Describe(*tables(), *entry, {});
}

absl::Status Namespace::EditTable(const v1::TableRef& ref,
                                  absl::FunctionRef<absl::Status(stored::TableRecord&)> edit) {
  const absl::MutexLock lock(&edit_mu_);
  const std::shared_ptr<const TableSet> current = tables();
  ASSIGN_OR_RETURN(const auto before, current->Resolve(ref));
  stored::TableRecord record = before->record;
  RETURN_IF_ERROR(edit(record));
  ASSIGN_OR_RETURN(const auto after, TableEntry::Make(std::move(record)));
  TableSet::Entries entries = current->entries();
  std::ranges::replace(entries, before, after);
  return Commit({.puts = {{layout::TableKey(fixed_, after->record.number()),
                           after->record.SerializeAsString()}}},
                std::move(entries));
}

absl::StatusOr<v1::TableInfo> Namespace::SetOptimizer(const v1::TableRef& ref,
                                                      const v1::Optimizer& optimizer) {
  RETURN_IF_ERROR(EditTable(ref, [&](stored::TableRecord& record) {
    v1::Optimizer& current = *record.mutable_definition()->mutable_optimizer();
    if (optimizer.kind_case() != current.kind_case()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s uses %s, and its kind of optimizer cannot change; pass one of that kind, or load "
          "the weights into a new table",
          TableLabel(record.definition().name()),
          v1::Optimizer::descriptor()->FindFieldByNumber(current.kind_case())->name()));
    }
    current = optimizer;
    return absl::OkStatus();
  }));
  return DescribeTable(ref);
}

absl::Status Namespace::DropTable(const v1::TableRef& ref) {
  uint32_t number = 0;
  {
    const absl::MutexLock lock(&edit_mu_);
    const std::shared_ptr<const TableSet> current = tables();
    ASSIGN_OR_RETURN(const auto entry, current->Resolve(ref));
    number = entry->record.number();
    TableSet::Entries entries = current->entries();
    std::erase(entries, entry);
    RETURN_IF_ERROR(
        Commit({.erased_keys = {layout::TableKey(fixed_, number)}}, std::move(entries)));
  }
  for (const auto& shard : local_.all()) shard->DropTable(number);
  return absl::OkStatus();
}

absl::Status Namespace::CommitIfCurrent(Catalog::Transaction transaction) {
  const absl::MutexLock lock(&edit_mu_);
  return Commit(std::move(transaction), tables()->entries());
}

absl::StatusOr<stored::CheckpointRecord> Namespace::Capture(absl::FunctionRef<void()> cut,
                                                            absl::FunctionRef<void()> stored) {
  stored::CheckpointRecord checkpoint;
  v1::CheckpointInfo& info = *checkpoint.mutable_info();
  // Held until the cuts, so that no table and no mark of a partial load comes or goes before them.
  std::optional<absl::MutexLock> lock(std::in_place, &edit_mu_);
  const auto note_tables = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (const auto& entry : tables()->entries()) {
      *checkpoint.add_tables() = entry->record;
      info.add_tables(entry->table->name());
    }
    checkpoint.set_last_table_number(record_.last_table_number());
    info.set_time_micros(absl::ToUnixMicros(absl::Now()));
    lock.reset();
    cut();
  };
  ASSIGN_OR_RETURN(const auto snapshots, local_.Capture(all_shards_, 0, note_tables, stored));
  checkpoint.set_generation(generation());
  info.set_shards(static_cast<int>(shard_count()));
  for (const Shard::Pinned& snapshot : snapshots) {
    checkpoint.add_manifests(snapshot.manifest);
    info.set_rows(info.rows() + snapshot.rows);
    info.set_bytes(info.bytes() + snapshot.bytes);
  }
  return checkpoint;
}

absl::StatusOr<std::vector<stored::CheckpointRecord>> Namespace::checkpoints() const {
  return ReadCheckpoints(catalog_, uid());
}

absl::Status Namespace::Install(Namespace* previous) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // No one else has this object yet, so only the previous one needs locking.
  const absl::MutexLockMaybe lock(previous != nullptr ? &previous->edit_mu_ : nullptr);
  Catalog::Transaction transaction{.erased_keys = {layout::DroppedKey(uid())}};
  if (previous != nullptr) {
    revision_ = previous->revision_;
    record_.set_last_table_number(
        std::max(record_.last_table_number(), previous->record_.last_table_number()));
    transaction.erased_prefixes = {layout::TableKeys(previous->fixed_),
                                   layout::ShardKeys(previous->fixed_)};
  }
  const TableSet::Entries entries = tables()->entries();
  for (const auto& entry : entries) {
    transaction.puts[layout::TableKey(fixed_, entry->record.number())] =
        entry->record.SerializeAsString();
  }
  RETURN_IF_ERROR(Commit(std::move(transaction), entries));
  if (previous != nullptr) {
    // A retry finds the new generation, which takes or refuses the caller.
    previous->Retire(absl::UnavailableError(
        absl::StrFormat("namespace '%s' is being restored; try again", name())));
  }
  return absl::OkStatus();
}

Catalog::Transaction Namespace::Removal(const stored::NamespaceRecord& record, uint64_t revision) {
  return {.expected_revisions = {{layout::NamespaceKey(record.name()), revision}},
          .erased_keys = {layout::NamespaceKey(record.name())},
          .puts = {{layout::DroppedKey(record.uid()), ""}}};
}

absl::Status Namespace::Drop() {
  const absl::MutexLock lock(&edit_mu_);
  RETURN_IF_ERROR(catalog_.Commit(Removal(record_, revision_)).status());
  Retire(
      absl::NotFoundError(absl::StrFormat("namespace '%s' was dropped during the call", name())));
  return absl::OkStatus();
}

void Namespace::Retire(const absl::Status& reason) {
  Publish({}, reason);
  for (const auto& shard : local_.all()) shard->Close(reason);
}

absl::StatusOr<v1::TableInfo> Namespace::DescribeTable(const v1::TableRef& ref) const {
  const std::shared_ptr<const TableSet> current = tables();
  ASSIGN_OR_RETURN(const auto entry, current->Resolve(ref));
  ASSIGN_OR_RETURN(const TableFacts facts, FactsOf(*entry->table));
  return Describe(*current, *entry, facts);
}

absl::StatusOr<std::vector<v1::TableInfo>> Namespace::ListTables() const {
  const std::shared_ptr<const TableSet> current = tables();
  RETURN_IF_ERROR(current->gone());
  ASSIGN_OR_RETURN(Owner::FactsByTable facts, Facts());
  std::vector<v1::TableInfo> infos;
  for (const auto& entry : current->entries()) {
    infos.push_back(Describe(*current, *entry, facts[entry->table->number()]));
  }
  return infos;
}

absl::StatusOr<bool> Namespace::VisitOwners(Owner::Shards shards, Visitor visit) const {
  RETURN_IF_ERROR(visit(local_, shards));
  return false;
}

absl::StatusOr<Owner::FactsByTable> Namespace::Facts() const {
  absl::Mutex mu;
  Owner::FactsByTable all;
  RETURN_IF_ERROR(VisitOwners(all_shards_, [&](Owner& owner, Owner::Shards own) {
                    ASSIGN_OR_RETURN(const Owner::FactsByTable some, owner.Facts(own));
                    const absl::MutexLock lock(&mu);
                    for (const auto& [number, facts] : some) all[number].Add(facts);
                    return absl::OkStatus();
                  }).status());
  return all;
}

absl::StatusOr<TableFacts> Namespace::FactsOf(const Table& table) const {
  ASSIGN_OR_RETURN(Owner::FactsByTable all, Facts());
  return all[table.number()];
}

v1::TableInfo Namespace::Describe(const TableSet& tables, const TableEntry& entry,
                                  const TableFacts& facts) const {
  v1::TableInfo info;
  *info.mutable_definition() = entry.record.definition();
  info.set_table_id(tables.PositionOf(entry.table->name()));
  info.set_uid(entry.record.uid());
  info.set_generation(generation());
  for (const char* slot : entry.table->rule().slots()) info.add_slots(slot);
  info.set_rows(facts.rows);
  info.set_candidates(facts.candidates);
  info.set_changes_from(facts.changes_from);
  if (facts.step) info.set_step(*facts.step);
  info.set_skipped_steps(facts.skipped_steps);
  *info.mutable_partial_loads() = entry.record.partial_loads();
  return info;
}

}  // namespace embank
