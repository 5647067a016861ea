// The verb `export`.

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cli/connect.h"
#include "src/cli/destinations.h"
#include "src/cli/terminal.h"
#include "src/cli/transfer.h"
#include "src/cli/transfer_report.h"
#include "src/formats/errors.h"
#include "src/formats/line_reader.h"
#include "src/formats/table_writer.h"
#include "src/formats/word_vectors.h"
#include "src/table/table.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::cli {
namespace {

absl::StatusOr<formats::ExportPlan> Plan(const Common& common, const TransferFlags& flags,
                                         const v1::TableInfo& info) {
  v1::TableDefinition definition = info.definition();
  ASSIGN_OR_RETURN(const auto table, Table::Make(0, definition));
  formats::ExportRequest request{
      .name = table->name(),
      .namespace_name =
          common.namespace_name.empty() ? Common().namespace_name : common.namespace_name,
      .dim = definition.dim(),
      .dynamic = !definition.has_vocabulary_size(),
      .slots = {info.slots().begin(), info.slots().end()},
      .slot_dim = static_cast<int64_t>(table->slot_dim()),
      .shards = flags.shards,
      .dtype = std::ranges::find(formats::AllDTypes(), flags.dtype,
                                 [](const auto& type) { return std::string(type.name); })
                   ->dtype,
      .weights_only = flags.weights_only,
      .has_tokens = flags.tokens.has_value(),
      .only_changes = flags.since_step.has_value()};
  ASSIGN_OR_RETURN(request.output, formats::PlanOutput(flags.file));
  ASSIGN_OR_RETURN(request.keys, KeysOf(flags));
  if (request.has_tokens && !request.dynamic) {
    return table->Invalid("its fixed vocabulary has no tokens; leave out --tokens");
  }
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  if (!google::protobuf::util::MessageToJsonString(definition, &request.definition, options).ok()) {
    return absl::InternalError("cannot write the table's definition as JSON");
  }
  return formats::PlanExport(request);
}

absl::Status CheckComplete(const v1::TableInfo& table) {
  if (table.partial_loads().empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s has a load that has not finished (%s); wait for it, or repeat it",
                      TableLabel(table.definition().name()), table.partial_loads(0)));
}

// Passes the lines of a file to `visit`, about a mebibyte at a time.
absl::Status VisitTokens(const std::string& path,
                         absl::FunctionRef<absl::Status(std::span<const std::string>)> visit) {
  ASSIGN_OR_RETURN(auto lines, formats::LineReader::Open(path, OpenLocalFile));
  std::vector<std::string> tokens;
  size_t bytes = 0;
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<absl::string_view> token, lines.Next());
    if (!token) return visit(tokens);
    if (!formats::IsUtf8(*token)) return lines.Wrong("it is not UTF-8; save the file as UTF-8");
    bytes += sizeof(std::string) + tokens.emplace_back(*token).size();
    if (bytes < kMiB) continue;
    RETURN_IF_ERROR(visit(tokens));
    tokens.clear();
    bytes = 0;
  }
}

absl::StatusOr<int64_t> CountRows(const TransferFlags& flags, const v1::TableInfo& table) {
  if (flags.since_step) return 0;  // The number of changed rows is not known beforehand.
  if (!flags.tokens) {
    const v1::TableDefinition& definition = table.definition();
    return definition.has_vocabulary_size() ? definition.vocabulary_size() : table.rows();
  }
  int64_t rows = 0;
  RETURN_IF_ERROR(VisitTokens(*flags.tokens, [&](std::span<const std::string> tokens) {
    rows += std::ssize(tokens);
    return absl::OkStatus();
  }));
  return rows;
}

// Passes the rows to export to `write`, in their order.
absl::Status VisitRows(const TransferFlags& flags, const Client& client, const v1::TableInfo& table,
                       absl::FunctionRef<absl::Status(const formats::TableWriter::Rows&)> write) {
  if (!flags.tokens) {
    return client.Retrieve(table, {.since_step = flags.since_step}, [&](const RowsView& rows) {
      return write({rows.ids, rows.parameters, rows.slots, {}, rows.evicted_ids});
    });
  }
  return VisitTokens(*flags.tokens, [&](std::span<const std::string> tokens) {
    std::vector<int64_t> ids(tokens.size());
    std::ranges::transform(tokens, ids.begin(), formats::IdOfToken);
    return client.RetrieveIds(table, ids, [&](const RowsView& rows) {
      const std::span<const std::string> own = tokens.first(rows.ids.size());
      tokens = tokens.subspan(own.size());
      return write({rows.ids, rows.parameters, rows.slots, own});
    });
  });
}

}  // namespace

absl::Status Export(const Common& common, const TransferFlags& flags) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(const v1::TableInfo table, client.OpenTable(flags.table));
  ASSIGN_OR_RETURN(const formats::ExportPlan plan, Plan(common, flags, table));
  RETURN_IF_ERROR(CheckComplete(table));
  ASSIGN_OR_RETURN(const int64_t expected_rows, CountRows(flags, table));
  std::set<std::string> agreed;
  RETURN_IF_ERROR(CheckExportDestination(plan, common.yes, agreed));
  uint64_t bytes_per_row = 0;
  for (const formats::Column& column : plan.columns) bytes_per_row += column.bytes_per_row();

  TransferReport report{.table = flags.table, .notes = plan.notes};
  if (table.has_step()) report.step = table.step();
  int64_t evicted_ids = 0;
  formats::TableWriter writer(plan, expected_rows);
  {
    ProgressLine line;
    const auto progress = line.Bytes("exporting");
    RETURN_IF_ERROR(VisitRows(flags, client, table, [&](const formats::TableWriter::Rows& rows) {
      report.rows += std::ssize(rows.ids);
      evicted_ids += std::ssize(rows.evicted_ids);
      progress(report.rows * bytes_per_row, std::max(report.rows, expected_rows) * bytes_per_row);
      return writer.Append(rows);
    }));
  }
  RETURN_IF_ERROR(CheckExportDestination(plan, common.yes, agreed));
  ASSIGN_OR_RETURN(report.files, writer.Finish());
  const formats::Format format = plan.output.format;
  if (format == formats::Format::kTensorFlow || format == formats::Format::kSafetensors) {
    for (size_t i = 0; i < plan.roles.size(); ++i) report.keys[plan.roles[i]] = plan.columns[i].key;
  }
  const size_t more = report.files.size() - 1;
  report.summary =
      absl::StrFormat("exported %d rows of %s to %s%s", report.rows, TableLabel(flags.table),
                      report.files.back(), more > 0 ? absl::StrCat(" and ", more, " more") : "");
  if (flags.since_step) {
    report.evicted_ids = evicted_ids;
    absl::StrAppendFormat(&report.summary,
                          ", with %d evicted ids; the next changes are those of "
                          "--since-step %d",
                          evicted_ids, table.step());
  }
  PrintReport(report, common.json);
  return absl::OkStatus();
}

}  // namespace embank::cli
