#include "src/cluster/namespace.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <set>

#include "absl/random/random.h"
#include "absl/strings/strip.h"
#include "src/cluster/keys.h"
#include "src/table/limits.h"
#include "src/table/partition.h"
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

}  // namespace

uint64_t NewUid() {
  return absl::Uniform<uint64_t>(absl::IntervalClosed, absl::BitGen(), 1, UINT64_MAX);
}

absl::StatusOr<std::shared_ptr<Namespace>> Namespace::Open(const ShardContext& context,
                                                           const Catalog::Entry& entry,
                                                           const std::string& work_root) {
  ASSIGN_OR_RETURN(auto record, ParseEntry<stored::NamespaceRecord>(entry));
  ASSIGN_OR_RETURN(const auto table_entries, context.catalog.List(keys::Tables(record.uid())));
  TableSet::Entries tables;
  std::set<uint32_t> live_tables;
  for (const Catalog::Entry& table_entry : table_entries) {
    ASSIGN_OR_RETURN(auto table_record, ParseEntry<stored::TableRecord>(table_entry));
    live_tables.insert(table_record.number());
    ASSIGN_OR_RETURN(tables.emplace_back(), TableEntry::Make(std::move(table_record)));
  }
  std::vector<std::shared_ptr<Shard>> shards;
  for (uint32_t index = 0; index < record.shards(); ++index) {
    const std::string name = ShardedName(record.name(), index, record.shards());
    const std::string folder = absl::StrCat(keys::Folder(record.uid()), "/", name);
    auto shard = Shard::Open(context,
                             {.name = name,
                              .catalog_key = keys::Shard(record.uid(), index),
                              .drive_folder = folder,
                              .work_folder = absl::StrCat(work_root, "/", folder)},
                             live_tables);
    RETURN_IF_ERROR(Annotate(shard.status(), "cannot open shard " + name));
    shards.push_back(*std::move(shard));
  }
  return std::make_shared<Namespace>(context.catalog, std::move(record), entry.revision,
                                     std::move(shards), std::move(tables));
}

Namespace::Namespace(Catalog& catalog, stored::NamespaceRecord record, uint64_t revision,
                     std::vector<std::shared_ptr<Shard>> shards, TableSet::Entries tables)
    : catalog_(catalog),
      name_(record.name()),
      uid_(record.uid()),
      shards_(std::move(shards)),
      record_(std::move(record)),
      revision_(revision) {
  Publish(std::move(tables));
}

std::shared_ptr<const TableSet> Namespace::tables() const {
  const absl::ReaderMutexLock lock(&tables_mu_);
  return tables_;
}

void Namespace::Publish(TableSet::Entries tables) {
  auto next = std::make_shared<const TableSet>(name_, std::move(tables));
  const absl::MutexLock lock(&tables_mu_);
  tables_.swap(next);
}

absl::Status Namespace::Commit(Catalog::Transaction transaction, TableSet::Entries tables) {
  if (dropped_) {
    return absl::UnavailableError(
        absl::StrFormat("namespace '%s' was dropped just now; try again", name_));
  }
  transaction.expected_revisions[keys::Namespace(name_)] = revision_;
  transaction.puts[keys::Namespace(name_)] = record_.SerializeAsString();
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
    return Describe(*current, *entries[position]);
  }
  if (entries.size() >= kMaxTablesPerNamespace) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "cannot create %s: namespace '%s' has %d tables, which is the limit; drop one, or use "
        "another namespace",
        TableLabel(definition.name()), name_, entries.size()));
  }
  *record.mutable_first_optimizer() = definition.optimizer();
  *record.mutable_definition() = std::move(definition);
  record_.set_last_table_number(record.number());
  const auto entry = std::make_shared<const TableEntry>(record, std::move(table));
  entries.push_back(entry);
  RETURN_IF_ERROR(
      Commit({.puts = {{keys::Table(uid_, record.number()), record.SerializeAsString()}}},
             std::move(entries)));
  return Describe(*tables(), *entry);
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
  return Commit(
      {.puts = {{keys::Table(uid_, after->record.number()), after->record.SerializeAsString()}}},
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
    RETURN_IF_ERROR(Commit({.erased_keys = {keys::Table(uid_, number)}}, std::move(entries)));
  }
  for (const auto& shard : shards_) shard->DropTable(number);
  return absl::OkStatus();
}

Catalog::Transaction Namespace::Removal(const stored::NamespaceRecord& record, uint64_t revision) {
  return {.expected_revisions = {{keys::Namespace(record.name()), revision}},
          .erased_keys = {keys::Namespace(record.name())},
          .erased_prefixes = {keys::Tables(record.uid()), keys::Shards(record.uid())},
          .puts = {{keys::kDropped + keys::Folder(record.uid()), ""}}};
}

absl::Status Namespace::Drop() {
  const absl::MutexLock lock(&edit_mu_);
  RETURN_IF_ERROR(catalog_.Commit(Removal(record_, revision_)).status());
  dropped_ = true;
  Publish({});
  for (const auto& shard : shards_) shard->Close();
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> Namespace::DescribeTable(const v1::TableRef& ref) const {
  const std::shared_ptr<const TableSet> current = tables();
  ASSIGN_OR_RETURN(const auto entry, current->Resolve(ref));
  return Describe(*current, *entry);
}

std::vector<v1::TableInfo> Namespace::ListTables() const {
  const std::shared_ptr<const TableSet> current = tables();
  std::vector<v1::TableInfo> infos;
  for (const auto& entry : current->entries()) infos.push_back(Describe(*current, *entry));
  return infos;
}

v1::TableInfo Namespace::Describe(const TableSet& tables, const TableEntry& entry) const {
  TableFacts facts;
  for (const auto& shard : shards_) facts.Add(shard->facts(entry.record.number()));
  v1::TableInfo info;
  *info.mutable_definition() = entry.record.definition();
  info.set_table_id(tables.PositionOf(entry.table->name()));
  info.set_uid(entry.record.uid());
  for (const char* slot : entry.table->rule().slots()) info.add_slots(slot);
  info.set_rows(facts.rows);
  if (facts.step) info.set_step(*facts.step);
  info.set_skipped_steps(facts.skipped_steps);
  *info.mutable_partial_loads() = entry.record.partial_loads();
  return info;
}

}  // namespace embank
