// The part of Namespace that creates, changes, describes and drops tables.

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "src/table/definition.h"
#include "src/table/limits.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Creation = v1::CreateTableRequest;

constexpr absl::Duration kLongestIdleDraft = absl::Hours(1);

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

// `wanted` is complete, and `has_seed` tells whether the caller has chosen its seed.
absl::Status CheckSameDefinition(const stored::TableRecord& existing, v1::TableDefinition wanted,
                                 bool has_seed) {
  // A job that restarts creates its tables again with their original definitions, whatever has been
  // changed since.
  const v1::TableDefinition& present = existing.definition();
  if (wanted.optimizer().SerializeAsString() == existing.first_optimizer().SerializeAsString())
    *wanted.mutable_optimizer() = present.optimizer();
  if (existing.has_first_vocabulary_size() &&
      wanted.vocabulary_size() == existing.first_vocabulary_size())
    wanted.set_vocabulary_size(present.vocabulary_size());
  if (existing.was_renamed() && !has_seed)
    wanted.mutable_initializer()->set_seed(present.initializer().seed());
  const std::string differences = Differences(present, wanted);
  if (differences.empty()) return absl::OkStatus();
  const bool same_kind = wanted.optimizer().kind_case() == present.optimizer().kind_case();
  *wanted.mutable_optimizer() = present.optimizer();
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s exists with another definition (%s); %s, or start afresh with if_exists=\"replace\"",
      TableLabel(wanted.name()), differences,
      same_kind && Differences(present, wanted).empty()
          ? "to train its rows on with the new settings, open it and call set_optimizer"
          : "use the table as it is, resize it, choose another name"));
}

v1::TableInfo InfoOf(const TableSet& tables, const TableEntry& entry, const TableFacts& facts,
                     uint64_t generation) {
  v1::TableInfo info;
  *info.mutable_definition() = entry.record.definition();
  info.set_table_id(entry.record.is_draft() ? -1 : tables.PositionOf(entry.table->name()));
  info.set_uid(entry.record.uid());
  info.set_generation(generation);
  for (const char* slot : entry.table->rule().slots()) info.add_slots(slot);
  info.set_rows(facts.rows);
  info.set_candidates(facts.candidates);
  info.set_changes_from(std::max(facts.changes_from, entry.record.changes_from()));
  if (facts.step) info.set_step(*facts.step);
  info.set_skipped_steps(facts.skipped_steps);
  *info.mutable_partial_loads() = entry.record.partial_loads();
  info.set_line(LineOf(entry.record));
  info.set_version(facts.version);
  info.set_history(facts.history);
  if (!facts.source.empty() && !info.mutable_source()->ParseFromString(facts.source))
    info.clear_source();
  return info;
}

v1::TableRef RefByUid(const stored::TableRecord& record) {
  v1::TableRef ref;
  ref.set_table_name(record.definition().name());
  ref.set_uid(record.uid());
  ref.set_by_uid(true);
  return ref;
}

// Changes the tables of an edit. Its queries are about the tables as they were before.
class TableEditor : public TableSet {
 public:
  explicit TableEditor(Namespace::Draft& edit)
      : TableSet(edit.record.name(), edit.tables), edit_(edit) {}

  std::shared_ptr<const TableEntry> WithLine(uint64_t line) const {
    const auto found =
        std::ranges::find(all(), line, [](const auto& entry) { return LineOf(entry->record); });
    return found == all().end() ? nullptr : *found;
  }

  // Adds the table, or overwrites the one of its number.
  absl::Status Put(const stored::TableRecord& record) {
    ASSIGN_OR_RETURN(auto entry, TableEntry::Make(record));
    edit_.transaction.puts[layout::TableKey(edit_.record, record.number())] =
        entry->record.SerializeAsString();
    const auto same = std::ranges::find(edit_.tables, record.number(),
                                        [](const auto& other) { return other->record.number(); });
    (same == edit_.tables.end() ? edit_.tables.emplace_back() : *same) = std::move(entry);
    return absl::OkStatus();
  }

  // `entry` may be null.
  void Erase(const std::shared_ptr<const TableEntry>& entry) {
    if (std::erase(edit_.tables, entry) == 0) return;
    edit_.transaction.erased_keys.push_back(layout::TableKey(edit_.record, entry->record.number()));
  }

  absl::StatusOr<stored::TableRecord> NewRecord(const v1::TableDefinition& definition,
                                                uint64_t line) {
    stored::TableRecord record;
    record.set_number(edit_.record.last_table_number() + 1);
    if (record.number() >= kMaxTableNumber) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("cannot create %s: namespace '%s' has used up its %d table numbers; use "
                          "another namespace",
                          TableLabel(definition.name()), edit_.record.name(), kMaxTableNumber - 1));
    }
    edit_.record.set_last_table_number(record.number());
    record.set_uid(NewUid());
    record.set_line(line);
    *record.mutable_definition() = definition;
    *record.mutable_first_optimizer() = definition.optimizer();
    return record;
  }

  absl::Status CheckRoom(const std::string& name, size_t count, absl::string_view things) const {
    if (count < kMaxTablesPerNamespace) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrFormat("cannot create %s: namespace '%s' has %d %s, which is the limit; drop one, "
                        "or use another namespace",
                        TableLabel(name), edit_.record.name(), count, things));
  }

  // Puts the record in the place of the table that has its name, if there is one.
  absl::Status Install(stored::TableRecord record, int64_t changes_from,
                       const absl::Status& may_drop) {
    record.clear_is_draft();
    const std::shared_ptr<const TableEntry> old = Named(record.definition().name());
    if (!old) {
      RETURN_IF_ERROR(CheckRoom(record.definition().name(), entries().size(), "tables"));
      return Put(record);
    }
    if (HaveSameShape(old->record.definition(), record.definition())) {
      record.set_uid(old->record.uid());
    } else {
      RETURN_IF_ERROR(may_drop);
    }
    record.set_place(PlaceOf(old->record));
    record.set_changes_from(changes_from);
    edit_.record.set_replacements(edit_.record.replacements() + 1);
    Erase(old);
    return Put(record);
  }

 private:
  Namespace::Draft& edit_;
};

absl::Status Grow(stored::TableRecord& record, int64_t size) {
  v1::TableDefinition& definition = *record.mutable_definition();
  const std::string label = TableLabel(definition.name());
  if (!definition.has_vocabulary_size()) {
    return absl::InvalidArgumentError(
        label + " has no vocabulary to resize, since every int64 is an id; use it as it is");
  }
  if (size < definition.vocabulary_size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has a vocabulary of %d, which cannot shrink to %d; load its rows into a new table",
        label, definition.vocabulary_size(), size));
  }
  if (!record.has_first_vocabulary_size())
    record.set_first_vocabulary_size(definition.vocabulary_size());
  definition.set_vocabulary_size(size);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> Namespace::ChangesFromAfter(const std::string& name) const {
  const std::shared_ptr<const TableEntry> old = tables()->Named(name);
  if (!old) return 0;
  ASSIGN_OR_RETURN(const TableFacts facts, FactsOf(*old->table));
  if (facts.rows == 0 && facts.evictions == 0) return old->record.changes_from();
  return std::max(old->record.changes_from(), facts.next_step() + 1);
}

absl::StatusOr<v1::TableInfo> Namespace::CreateTable(const v1::TableDefinition& definition,
                                                     const TableCreation& creation) {
  v1::TableDefinition complete = definition;
  RETURN_IF_ERROR(Table::Make(0, complete).status());
  const std::string& table_name = complete.name();
  const uint64_t line = creation.line != 0 ? creation.line : NewUid();
  const bool is_draft = creation.if_exists == Creation::DRAFT;
  const bool replaces = creation.if_exists == Creation::REPLACE;
  ASSIGN_OR_RETURN(const int64_t changes_from, replaces ? ChangesFromAfter(table_name) : 0);
  std::shared_ptr<const TableEntry> entry;
  bool is_new = false;
  RETURN_IF_ERROR(
      Edit([&](Draft& edit) {
        TableEditor editor(edit);
        const auto same = is_draft ? editor.DraftOf(table_name) : editor.Named(table_name);
        entry = editor.WithLine(line);
        if (entry && entry != same)
          return absl::InvalidArgumentError("another table has that line; draw one at random");
        edit.is_needed = is_new = !entry && (!same || is_draft || replaces);
        if (entry) return absl::OkStatus();
        if (!is_new) {
          entry = same;
          if (creation.if_exists == Creation::OPEN)
            return CheckSameDefinition(same->record, complete, definition.initializer().has_seed());
          return absl::AlreadyExistsError(
              absl::StrFormat("%s exists in namespace '%s'; choose another name, or let if_exists "
                              "open or replace it",
                              TableLabel(table_name), name()));
        }
        ASSIGN_OR_RETURN(stored::TableRecord record, editor.NewRecord(complete, line));
        if (is_draft) {
          record.set_is_draft(true);
          editor.Erase(same);
          RETURN_IF_ERROR(
              editor.CheckRoom(table_name, edit.tables.size() - editor.entries().size(), "drafts"));
        }
        RETURN_IF_ERROR(is_draft ? editor.Put(record)
                                 : editor.Install(record, changes_from, absl::OkStatus()));
        entry = edit.tables.back();
        return absl::OkStatus();
      }).status());
  if (!is_new) return DescribeTable(RefByUid(entry->record));
  if (is_draft || replaces) ForgetDroppedTables();
  return InfoOf(*tables(), *entry, {}, generation());
}

absl::StatusOr<v1::TableInfo> Namespace::ReplaceTable(uint64_t line, const absl::Status& may_drop) {
  const auto is_wanted = [&](const auto& entry) { return LineOf(entry->record) == line; };
  const std::shared_ptr<const TableSet> before = tables();
  const auto draft = std::ranges::find_if(before->all(), is_wanted);
  ASSIGN_OR_RETURN(const int64_t changes_from,
                   draft != before->all().end() ? ChangesFromAfter((*draft)->table->name()) : 0);
  // Otherwise a loss of power could take rows from a table that has been installed.
  RETURN_IF_ERROR(VisitOwners(all_shards_, std::mem_fn(&Owner::Sync)).status());
  v1::TableRef installed;
  RETURN_IF_ERROR(
      Edit([&](Draft& edit) {
        TableEditor editor(edit);
        const std::shared_ptr<const TableEntry> entry = editor.WithLine(line);
        if (!entry) {
          return absl::NotFoundError(absl::StrFormat(
              "namespace '%s' no longer has the draft, as another has taken its place; start again",
              name()));
        }
        edit.is_needed = entry->record.is_draft();
        if (edit.is_needed) RETURN_IF_ERROR(editor.Install(entry->record, changes_from, may_drop));
        installed = RefByUid((*std::ranges::find_if(edit.tables, is_wanted))->record);
        return absl::OkStatus();
      }).status());
  ForgetDroppedTables();
  return DescribeTable(installed);
}

absl::Status Namespace::EditTable(const v1::TableRef& ref,
                                  absl::FunctionRef<absl::Status(stored::TableRecord&)> edit) {
  return Edit([&](Draft& draft) {
           TableEditor editor(draft);
           ASSIGN_OR_RETURN(const auto before, editor.Resolve(ref));
           stored::TableRecord record = before->record;
           RETURN_IF_ERROR(edit(record));
           if (const std::string& wanted = record.definition().name();
               wanted != before->table->name() && (record.is_draft() || editor.Named(wanted))) {
             return absl::AlreadyExistsError(absl::StrFormat(
                 "cannot rename %s: namespace '%s' has a %s; choose another name, or drop that",
                 TableLabel(before->table->name()), name(), TableLabel(wanted)));
           }
           return editor.Put(record);
         })
      .status();
}

absl::StatusOr<v1::TableInfo> Namespace::AlterTable(const v1::AlterTableRequest& request) {
  v1::TableRef altered;
  RETURN_IF_ERROR(EditTable(request.table(), [&](stored::TableRecord& record) {
    altered = RefByUid(record);
    if (request.has_name() && request.name() != record.definition().name()) {
      record.mutable_definition()->set_name(request.name());
      record.set_was_renamed(true);
    }
    return request.has_vocabulary_size() ? Grow(record, request.vocabulary_size())
                                         : absl::OkStatus();
  }));
  return DescribeTable(altered);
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
                    TableEditor editor(draft);
                    ASSIGN_OR_RETURN(const auto entry, editor.Resolve(ref));
                    editor.Erase(entry);
                    editor.Erase(editor.DraftOf(entry->table->name()));
                    return absl::OkStatus();
                  }).status());
  ForgetDroppedTables();
  return absl::OkStatus();
}

absl::Status Namespace::DropIdleDrafts() {
  const std::shared_ptr<const TableSet> current = tables();
  std::erase_if(seen_drafts_, [&](const auto& seen) { return !current->WithUid(seen.first); });
  for (const auto& entry : current->all()) {
    if (!entry->record.is_draft()) continue;
    ASSIGN_OR_RETURN(const TableFacts facts, FactsOf(*entry->table));
    const std::pair now(facts.version, Now());
    auto& seen = seen_drafts_.try_emplace(entry->record.uid(), now).first->second;
    if (seen.first != facts.version) seen = now;
    if (now.second - seen.second < kLongestIdleDraft) continue;
    RETURN_IF_ERROR(Edit([&](Draft& edit) {
                      TableEditor editor(edit);
                      const auto draft = editor.WithUid(entry->record.uid());
                      edit.is_needed = draft && draft->record.is_draft();
                      if (edit.is_needed) editor.Erase(draft);
                      return absl::OkStatus();
                    }).status());
    ForgetDroppedTables();
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> Namespace::DescribeTable(const v1::TableRef& ref) const {
  const std::shared_ptr<const TableSet> current = tables();
  ASSIGN_OR_RETURN(const auto entry, current->Resolve(ref));
  ASSIGN_OR_RETURN(Owner::FactsByTable facts, ReportFacts({entry}));
  return InfoOf(*current, *entry, facts[entry->table->number()], generation());
}

absl::StatusOr<std::vector<v1::TableInfo>> Namespace::ListTables() const {
  const std::shared_ptr<const TableSet> current = tables();
  RETURN_IF_ERROR(current->gone());
  ASSIGN_OR_RETURN(Owner::FactsByTable facts, ReportFacts(current->entries()));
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
