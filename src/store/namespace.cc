#include "src/store/namespace.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/store/layout.h"
#include "src/table/definition.h"
#include "src/table/limits.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// How many times an edit is attempted while it conflicts with the edits of other servers.
constexpr int kEditAttempts = 20;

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
  // A job that restarts creates its tables again with their original definitions, even if it has
  // changed an optimizer since. So the original optimizer is accepted too.
  v1::TableDefinition first = existing.definition();
  *first.mutable_optimizer() = existing.first_optimizer();
  const std::string differences = Differences(existing.definition(), wanted);
  if (differences.empty() || Differences(first, wanted).empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s exists with another definition (%s); use the table as it is, change its optimizer with "
      "set_optimizer, drop it, or choose another name",
      TableLabel(wanted.name()), differences));
}

v1::TableInfo InfoOf(const TableSet& tables, const TableEntry& entry, const TableFacts& facts,
                     uint64_t generation) {
  v1::TableInfo info;
  *info.mutable_definition() = entry.record.definition();
  info.set_table_id(tables.PositionOf(entry.table->name()));
  info.set_uid(entry.record.uid());
  info.set_generation(generation);
  for (const char* slot : entry.table->rule().slots()) info.add_slots(slot);
  info.set_rows(facts.rows);
  info.set_candidates(facts.candidates);
  info.set_changes_from(facts.changes_from);
  if (facts.step) info.set_step(*facts.step);
  info.set_skipped_steps(facts.skipped_steps);
  *info.mutable_partial_loads() = entry.record.partial_loads();
  return info;
}

}  // namespace

uint64_t NewUid() { return std::max<uint64_t>(RandomBits(), 1); }

absl::StatusOr<Namespace::State> Namespace::StateOf(const Catalog::Entry& entry,
                                                    const std::vector<Catalog::Entry>& tables) {
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
  ASSIGN_OR_RETURN(const auto records, ParseEntries<stored::TableRecord>(tables));
  ASSIGN_OR_RETURN(TableSet::Entries entries, TableEntry::MakeAll(records));
  return State{record, entry.revision,
               std::make_shared<const TableSet>(record.name(), std::move(entries))};
}

Namespace::Namespace(NamespaceContext context, State state)
    : context_(std::move(context)),
      fixed_(state.record),
      all_shards_(fixed_.shards()),
      local_(fixed_.shards(), [this] { return SettleAllUpdates(); }),
      state_(std::move(state)) {
  std::iota(all_shards_.begin(), all_shards_.end(), 0);
}

Namespace::State Namespace::state() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_;
}

std::shared_ptr<const TableSet> Namespace::tables() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.tables;
}

uint64_t Namespace::revision() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.revision;
}

bool Namespace::IsDropped(uint32_t table) const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.tables->gone().ok() && table <= state_.record.last_table_number() &&
         !state_.tables->Numbered(table);
}

void Namespace::Follow(State state) {
  const MutexLock lock(&state_mu_);
  if (state.revision > state_.revision && state_.tables->gone().ok()) std::swap(state_, state);
}

void Namespace::Retire(const absl::Status& reason) {
  for (const auto& shard : StopServing(reason)) shard->Close(reason);
}

std::vector<std::shared_ptr<Shard>> Namespace::StopServing(const absl::Status& reason) {
  {
    const MutexLock lock(&state_mu_);
    state_.tables = std::make_shared<const TableSet>(name(), TableSet::Entries(), reason);
  }
  return local_.TakeAll(reason);
}

absl::StatusOr<uint64_t> Namespace::Edit(absl::FunctionRef<absl::Status(Draft&)> edit) {
  const MutexLock lock(&edit_mu_);

  absl::StatusOr<uint64_t> revision = absl::AbortedError("");
  for (int attempt = 0; attempt < kEditAttempts && absl::IsAborted(revision.status()); ++attempt) {
    RETURN_IF_ERROR(context_.cluster.Refresh());
    revision = EditOnce(edit);
  }
  if (absl::IsAborted(revision.status()))
    return absl::UnavailableError(revision.status().message());
  // This is needed even if the edit was refused, because the refusal may be due to an edit that has
  // not been announced yet, such as an earlier attempt at the same call.
  RETURN_IF_ERROR(context_.cluster.Announce());
  return revision;
}

absl::StatusOr<uint64_t> Namespace::EditOnce(absl::FunctionRef<absl::Status(Draft&)> edit) {
  const State before = state();
  RETURN_IF_ERROR(before.tables->gone());
  Draft draft{before.record, before.tables->entries()};
  RETURN_IF_ERROR(edit(draft));
  if (!draft.is_needed) return before.revision;
  Catalog::Transaction& transaction = draft.transaction;
  const std::string key = layout::NamespaceKey(name());
  transaction.expected_revisions[key] = before.revision;
  if (std::ranges::count(transaction.erased_keys, key) == 0)
    transaction.puts[key] = draft.record.SerializeAsString();
  transaction.puts[layout::kEditKey];
  ASSIGN_OR_RETURN(const uint64_t revision, context_.shards.catalog.Commit(transaction));
  if (draft.retirement.ok()) {
    Follow({std::move(draft.record), revision,
            std::make_shared<const TableSet>(name(), std::move(draft.tables))});
  } else {
    Retire(draft.retirement);
  }
  return revision;
}

absl::StatusOr<v1::TableInfo> Namespace::CreateTable(const v1::TableDefinition& definition) {
  std::shared_ptr<const TableEntry> entry;
  bool existed = false;
  RETURN_IF_ERROR(
      Edit([&](Draft& draft) {
        stored::TableRecord record;
        record.set_number(draft.record.last_table_number() + 1);
        record.set_uid(NewUid());
        *record.mutable_definition() = definition;
        ASSIGN_OR_RETURN(auto table, Table::Make(record.number(), *record.mutable_definition()));
        const auto same = std::ranges::find(draft.tables, table->name(),
                                            [](const auto& other) { return other->table->name(); });
        existed = same != draft.tables.end();
        if (existed) {
          entry = *same;
          draft.is_needed = false;
          return CheckSameDefinition(entry->record, record.definition());
        }
        if (draft.tables.size() >= kMaxTablesPerNamespace) {
          return absl::ResourceExhaustedError(
              absl::StrFormat("cannot create %s: namespace '%s' has %d tables, which is the limit; "
                              "drop one, or use another namespace",
                              TableLabel(definition.name()), name(), draft.tables.size()));
        }
        if (record.number() >= kMaxTableNumber) {
          return absl::ResourceExhaustedError(absl::StrFormat(
              "cannot create %s: namespace '%s' has used up its %d table numbers; use another "
              "namespace",
              TableLabel(definition.name()), name(), kMaxTableNumber - 1));
        }
        *record.mutable_first_optimizer() = record.definition().optimizer();
        draft.record.set_last_table_number(record.number());
        draft.transaction.puts[layout::TableKey(fixed_, record.number())] =
            record.SerializeAsString();
        entry =
            draft.tables.emplace_back(std::make_shared<const TableEntry>(record, std::move(table)));
        return absl::OkStatus();
      }).status());
  ASSIGN_OR_RETURN(const TableFacts facts, existed ? FactsOf(*entry->table) : TableFacts());
  return InfoOf(*tables(), *entry, facts, generation());
}

absl::Status Namespace::EditTable(const v1::TableRef& ref,
                                  absl::FunctionRef<absl::Status(stored::TableRecord&)> edit) {
  return Edit([&](Draft& draft) {
           ASSIGN_OR_RETURN(const auto before, TableSet(name(), draft.tables).Resolve(ref));
           stored::TableRecord record = before->record;
           RETURN_IF_ERROR(edit(record));
           ASSIGN_OR_RETURN(const auto after, TableEntry::Make(std::move(record)));
           std::ranges::replace(draft.tables, before, after);
           draft.transaction.puts[layout::TableKey(fixed_, after->record.number())] =
               after->record.SerializeAsString();
           return absl::OkStatus();
         })
      .status();
}

absl::StatusOr<v1::TableInfo> Namespace::SetOptimizer(const v1::TableRef& ref,
                                                      const v1::Optimizer& optimizer) {
  RETURN_IF_ERROR(EditTable(ref, [&](stored::TableRecord& record) {
    v1::Optimizer& current = *record.mutable_definition()->mutable_optimizer();
    if (optimizer.kind_case() != current.kind_case()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s uses %s, and its kind of optimizer cannot change; pass one of that kind, or load "
          "the weights into a new table",
          TableLabel(record.definition().name()), KindNameOf(current)));
    }
    current = optimizer;
    return absl::OkStatus();
  }));
  return DescribeTable(ref);
}

absl::Status Namespace::DropTable(const v1::TableRef& ref) {
  RETURN_IF_ERROR(Edit([&](Draft& draft) {
                    ASSIGN_OR_RETURN(const auto entry, TableSet(name(), draft.tables).Resolve(ref));
                    std::erase(draft.tables, entry);
                    draft.transaction.erased_keys = {
                        layout::TableKey(fixed_, entry->record.number())};
                    return absl::OkStatus();
                  }).status());
  ForgetDroppedTables();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<stored::CheckpointRecord>> Namespace::checkpoints() const {
  ASSIGN_OR_RETURN(auto entries, context_.shards.catalog.List(layout::CheckpointKeys(uid())));
  std::ranges::sort(entries, {}, &Catalog::Entry::revision);
  return ParseEntries<stored::CheckpointRecord>(entries);
}

Catalog::Transaction Namespace::Removal(const stored::NamespaceRecord& record, uint64_t revision) {
  return {.expected_revisions = {{layout::NamespaceKey(record.name()), revision}},
          .erased_keys = {layout::NamespaceKey(record.name())},
          .puts = {{layout::DroppedKey(record.uid()), ""}}};
}

absl::Status Namespace::Drop() {
  return Edit([&](Draft& draft) {
           draft.transaction = Removal(draft.record, 0);
           draft.retirement = absl::NotFoundError(
               absl::StrFormat("namespace '%s' was dropped during the call", name()));
           return absl::OkStatus();
         })
      .status();
}

absl::StatusOr<v1::TableInfo> Namespace::DescribeTable(const v1::TableRef& ref) const {
  const std::shared_ptr<const TableSet> current = tables();
  ASSIGN_OR_RETURN(const auto entry, current->Resolve(ref));
  ASSIGN_OR_RETURN(const TableFacts facts, FactsOf(*entry->table));
  return InfoOf(*current, *entry, facts, generation());
}

absl::StatusOr<std::vector<v1::TableInfo>> Namespace::ListTables() const {
  const std::shared_ptr<const TableSet> current = tables();
  RETURN_IF_ERROR(current->gone());
  ASSIGN_OR_RETURN(Owner::FactsByTable facts, Facts());
  return Describe(*current, std::move(facts));
}

std::vector<v1::TableInfo> Namespace::ListLocalTables() const {
  return Describe(*tables(), local_.Facts(local_.indexes()).value_or(Owner::FactsByTable()));
}

std::vector<v1::TableInfo> Namespace::Describe(const TableSet& tables,
                                               Owner::FactsByTable facts) const {
  std::vector<v1::TableInfo> infos;
  infos.reserve(tables.entries().size());
  for (const auto& entry : tables.entries())
    infos.push_back(InfoOf(tables, *entry, facts[entry->table->number()], generation()));
  return infos;
}

}  // namespace embank
