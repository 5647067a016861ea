// The verbs that ask a server: namespace and table.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cli/commands.h"
#include "src/cli/connect.h"
#include "src/cli/id_file.h"
#include "src/cli/table_flags.h"
#include "src/cli/terminal.h"
#include "src/table/definition.h"
#include "src/table/table.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

using absl::StrCat;
using Rows = std::vector<std::vector<std::string>>;

std::string VocabularyOf(const v1::TableDefinition& definition) {
  return definition.has_vocabulary_size() ? StrCat(definition.vocabulary_size()) : "dynamic";
}

std::string StepOf(const v1::TableInfo& table) {
  return table.has_step() ? StrCat(table.step()) : "-";
}

absl::Status PrintTable(const Common& common, const v1::TableInfo& table) {
  if (common.json) return PrintJson(table);
  const v1::TableDefinition& definition = table.definition();
  Rows rows = {
      {"name", definition.name()},
      {"table_id", StrCat(table.table_id())},
      {"dim", StrCat(definition.dim())},
      {"storage", absl::AsciiStrToLower(v1::TableDefinition::Storage_Name(definition.storage()))},
      {"vocabulary", VocabularyOf(definition)},
      {"optimizer", definition.optimizer().ShortDebugString()},
      {"initializer", definition.initializer().ShortDebugString()},
      {"slots", table.slots().empty() ? "none" : absl::StrJoin(table.slots(), ", ")},
      {"rows", StrCat(table.rows())},
      {"admit after", StrCat(std::max(definition.admit_after(), 1U))},
      {"candidates", StrCat(table.candidates())},
      {"step", StepOf(table)},
      {"changes from", StrCat(table.changes_from())},
      {"skipped steps", StrCat(table.skipped_steps())}};
  for (const std::string& load : table.partial_loads()) {
    rows.push_back({"partial load", load + "; repeat it"});
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

}  // namespace

absl::Status ListNamespaces(const Common& common) {
  ASSIGN_OR_RETURN(const auto response, Connect(common).ListNamespaces());
  if (common.json) return PrintJson(response);
  Rows rows = {{"NAME", "SHARDS", "TABLES", "ROWS"}};
  for (const auto& space : response.namespaces()) {
    rows.push_back(
        {space.name(), StrCat(space.shards()), StrCat(space.tables()), StrCat(space.rows())});
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

absl::Status DropNamespace(const Common& common, const std::string& name) {
  const std::string what = StrCat("namespace '", name, "'");
  RETURN_IF_ERROR(
      Confirm(StrCat("drop ", what, " with all its tables and checkpoints"), common.yes));
  RETURN_IF_ERROR(Connect(common).DropNamespace(name));
  return ReportDone("dropped " + what, common.json);
}

absl::Status ListTables(const Common& common) {
  ASSIGN_OR_RETURN(const auto response, Connect(common).ListTables());
  if (common.json) return PrintJson(response);
  Rows rows = {{"ID", "NAME", "DIM", "VOCABULARY", "OPTIMIZER", "ROWS", "STEP", "STATE"}};
  for (const v1::TableInfo& table : response.tables()) {
    const v1::TableDefinition& definition = table.definition();
    rows.push_back({StrCat(table.table_id()), definition.name(), StrCat(definition.dim()),
                    VocabularyOf(definition), KindNameOf(definition.optimizer()),
                    StrCat(table.rows()), StepOf(table),
                    table.partial_loads().empty() ? "ok" : "partial"});
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

absl::Status ShowTable(const Common& common, const std::string& name) {
  ASSIGN_OR_RETURN(const v1::TableInfo table, Connect(common).OpenTable(name));
  return PrintTable(common, table);
}

absl::Status CreateTable(const Common& common, const TableFlags& flags) {
  ASSIGN_OR_RETURN(const v1::TableDefinition definition, DefinitionOf(flags));
  Client::IfExists if_exists = v1::CreateTableRequest::OPEN;
  v1::CreateTableRequest::IfExists_Parse(absl::AsciiStrToUpper(flags.if_exists), &if_exists);
  const Client client = Connect(common);
  if (if_exists == v1::CreateTableRequest::REPLACE &&
      !absl::IsNotFound(client.OpenTable(flags.name).status()))
    RETURN_IF_ERROR(
        Confirm(StrCat("replace ", TableLabel(flags.name), " with an empty one"), common.yes));
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.CreateTable(definition, if_exists));
  return PrintTable(common, table);
}

absl::Status EvictRows(const Common& common, const EvictFlags& flags) {
  if (flags.before_step.has_value() == flags.ids.has_value())
    return absl::InvalidArgumentError("give either --before-step or --ids");
  ASSIGN_OR_RETURN(const auto ids,
                   flags.ids ? ReadIdFile(*flags.ids, flags.text_tokens) : std::vector<int64_t>());
  const Client client = Connect(common);
  const std::string label = TableLabel(flags.name);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(flags.name));
  RETURN_IF_ERROR(Confirm(flags.before_step
                              ? absl::StrFormat("evict the rows of %s last updated before step %d",
                                                label, *flags.before_step)
                              : absl::StrFormat("evict %d ids of %s", ids.size(), label),
                          common.yes));
  ASSIGN_OR_RETURN(const int64_t rows,
                   flags.before_step ? client.Evict(table, *flags.before_step, flags.history_steps)
                                     : client.EvictIds(table, ids, flags.history_steps));
  v1::EvictResponse total;
  total.set_rows(rows);
  return common.json ? PrintJson(total)
                     : ReportDone(absl::StrFormat("evicted %d rows of %s", rows, label), false);
}

absl::Status PurgeRows(const Common& common, const EvictFlags& flags) {
  ASSIGN_OR_RETURN(const auto ids, ReadIdFile(flags.ids.value_or(""), flags.text_tokens));
  const Client client = Connect(common);
  const std::string label = TableLabel(flags.name);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(flags.name));
  RETURN_IF_ERROR(Confirm(absl::StrFormat("purge %d ids of %s", ids.size(), label), common.yes));
  ASSIGN_OR_RETURN(const v1::EvictResponse total, client.Purge(table, ids));
  if (common.json) return PrintJson(total);
  return ReportDone(
      absl::StrFormat(
          "purged %d ids of %s, of which %d had rows; %s", ids.size(), label, total.rows(),
          total.checkpoints().empty()
              ? "no checkpoint has them"
              : "these checkpoints still have some: " + absl::StrJoin(total.checkpoints(), ", ")),
      false);
}

absl::Status RenameTable(const Common& common, const std::string& name,
                         const std::string& new_name) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(name));
  ASSIGN_OR_RETURN(const v1::TableInfo renamed, client.RenameTable(table, new_name));
  return PrintTable(common, renamed);
}

absl::Status ResizeTable(const Common& common, const std::string& name, int64_t rows) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(name));
  ASSIGN_OR_RETURN(const v1::TableInfo resized, client.ResizeTable(table, rows));
  return PrintTable(common, resized);
}

absl::Status DropTable(const Common& common, const std::string& name) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(name));
  RETURN_IF_ERROR(Confirm(
      absl::StrFormat("drop %s with its %d rows", TableLabel(name), table.rows()), common.yes));
  RETURN_IF_ERROR(client.DropTable(table));
  return ReportDone("dropped " + TableLabel(name), common.json);
}

}  // namespace embank::cli
