// The verbs that ask a server: namespace and table.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cli/commands.h"
#include "src/cli/connect.h"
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
  Rows rows = {{"name", definition.name()},
               {"table_id", StrCat(table.table_id())},
               {"dim", StrCat(definition.dim())},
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
  ASSIGN_OR_RETURN(const v1::TableInfo table, Connect(common).CreateTable(definition));
  return PrintTable(common, table);
}

absl::Status EvictRows(const Common& common, const EvictFlags& flags) {
  const Client client = Connect(common);
  const std::string label = TableLabel(flags.name);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(flags.name));
  RETURN_IF_ERROR(Confirm(
      absl::StrFormat("evict the rows of %s last updated before step %d", label, flags.before_step),
      common.yes));
  ASSIGN_OR_RETURN(const int64_t rows, client.Evict(table, flags.before_step, flags.history_steps));
  v1::EvictResponse total;
  total.set_rows(rows);
  return common.json ? PrintJson(total)
                     : ReportDone(absl::StrFormat("evicted %d rows of %s", rows, label), false);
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
