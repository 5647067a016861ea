// The verb `export`.

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cli/connect.h"
#include "src/cli/destinations.h"
#include "src/cli/export_source.h"
#include "src/cli/terminal.h"
#include "src/cli/transfer.h"
#include "src/cli/transfer_report.h"
#include "src/formats/export_into.h"
#include "src/formats/export_writer.h"
#include "src/formats/input.h"
#include "src/formats/line_reader.h"
#include "src/store/data_folder.h"
#include "src/table/table.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::cli {
namespace {

absl::StatusOr<formats::ExportRequest> RequestFor(const Common& common, const TransferFlags& flags,
                                                  const v1::TableInfo& info) {
  v1::TableDefinition definition = info.definition();
  ASSIGN_OR_RETURN(const auto table, Table::Make(0, definition));
  formats::ExportRequest request{
      .name = table->name(),
      .namespace_name =
          common.namespace_name.empty() ? Common().namespace_name : common.namespace_name,
      .dim = definition.dim(),
      .dynamic = !definition.has_vocabulary_size(),
      .rows = definition.vocabulary_size(),
      .slots = {info.slots().begin(), info.slots().end()},
      .slot_dim = static_cast<int64_t>(table->slot_dim()),
      .shards = flags.shards,
      .dtype = std::ranges::find(formats::AllDTypes(), flags.dtype,
                                 [](const auto& type) { return std::string(type.name); })
                   ->dtype,
      .weights_only = flags.weights_only,
      .has_tokens = flags.tokens.has_value(),
      .only_changes = flags.since_step.has_value(),
      .order = {flags.partitions, definition.mod_sharding()}};
  request.source = DescribeSource(info, flags.since_step);
  if (request.has_tokens && !request.dynamic) {
    return table->Invalid("its fixed vocabulary has no tokens; leave out --tokens");
  }
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  if (!google::protobuf::util::MessageToJsonString(definition, &request.definition, options).ok()) {
    return absl::InternalError("cannot write the table's definition as JSON");
  }
  return request;
}

absl::StatusOr<formats::Output> OutputFor(const TransferFlags& flags) {
  formats::Output output;
  if (flags.into) {
    ASSIGN_OR_RETURN(const formats::Input input, formats::FindInput(flags.file));
    output = {input.format, input.paths.front()};
  } else {
    ASSIGN_OR_RETURN(output, formats::PlanOutput(flags.file));
  }
  if (output.format != formats::Format::kTensorFlow && (flags.into || flags.tables.size() > 1)) {
    return absl::InvalidArgumentError(absl::StrCat(
        flags.file, flags.into ? " is no checkpoint that exists; give one, or leave out --into"
                               : " holds one table; export several to a checkpoint"));
  }
  if (flags.since_step && flags.tables.size() > 1) {
    return absl::InvalidArgumentError("a file of changes holds one table; export each by itself");
  }
  return output;
}

absl::StatusOr<formats::ExportWriter> WriterFor(const Common& common, const TransferFlags& flags,
                                                std::span<const v1::TableInfo> tables) {
  ASSIGN_OR_RETURN(const formats::Output output, OutputFor(flags));
  formats::TensorFile existing;
  if (flags.into) {
    ASSIGN_OR_RETURN(existing, formats::OpenTensors({output.format, {output.path}}));
  }
  std::vector<formats::ExportPlan> plans;
  size_t next_record = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    ASSIGN_OR_RETURN(formats::ExportRequest request, RequestFor(common, flags, tables[i]));
    request.output = output;
    request.keys = flags.tables[i].keys;
    do {
      request.record = formats::RecordPrefix(next_record++);
    } while (existing.metadata.contains(*request.record + formats::kDefinitionMetadata));
    ASSIGN_OR_RETURN(plans.emplace_back(), flags.into ? formats::PlanExportInto(request, existing)
                                                      : formats::PlanExport(request));
  }
  return formats::ExportWriter::Create(std::move(plans), flags.into ? &existing : nullptr);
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
                       const formats::ExportPlan& plan,
                       absl::FunctionRef<absl::Status(const formats::TableWriter::Rows&)> write) {
  const auto pass_on = [&](const RowsView& rows) {
    return write({rows.ids, rows.parameters, rows.slots, {}, rows.evicted_ids});
  };
  if (plan.order == formats::RowOrder::kMod) {
    v1::Partition part;
    part.set_layout(v1::Partition::MOD);
    part.set_num_shards(*plan.shards);
    for (int shard = 0; shard < *plan.shards; ++shard) {
      part.set_shard_id(shard);
      RETURN_IF_ERROR(client.Retrieve(table, {.partition = part}, pass_on));
    }
    return absl::OkStatus();
  }
  if (!flags.tokens) return client.Retrieve(table, {.since_step = flags.since_step}, pass_on);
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

// Returns a report that lacks its summary and its files.
absl::StatusOr<TransferReport> WriteTable(const TransferFlags& flags, const Client& client,
                                          const v1::TableInfo& table,
                                          const formats::ExportPlan& plan,
                                          formats::ExportWriter& writer) {
  ASSIGN_OR_RETURN(const int64_t expected_rows, CountRows(flags, table));
  RETURN_IF_ERROR(writer.BeginTable(expected_rows));
  TransferReport report{.table = plan.table, .notes = plan.notes};
  if (table.has_step()) report.step = table.step();
  if (flags.since_step) report.evicted_ids = 0;
  uint64_t bytes_per_row = 0;
  for (size_t i = 0; i < plan.columns.size(); ++i) {
    bytes_per_row += plan.columns[i].bytes_per_row();
    if (!HasOneArray(plan.output.format)) report.keys[plan.roles[i]] = plan.columns[i].key;
  }
  ProgressLine line;
  const auto progress = line.Bytes("exporting");
  RETURN_IF_ERROR(VisitRows(flags, client, table, plan, [&](const auto& rows) {
    report.rows += std::ssize(rows.ids);
    if (report.evicted_ids) *report.evicted_ids += std::ssize(rows.evicted_ids);
    progress(report.rows * bytes_per_row, std::max(report.rows, expected_rows) * bytes_per_row);
    return writer.Append(rows);
  }));
  return report;
}

std::string ExportSummary(const TransferReport& report) {
  const size_t more = report.files.size() - 1;
  std::string summary =
      absl::StrFormat("exported %d rows of %s to %s%s", report.rows, TableLabel(report.table),
                      report.files.back(), more > 0 ? absl::StrCat(" and ", more, " more") : "");
  if (report.evicted_ids) {
    absl::StrAppendFormat(&summary,
                          ", with %d evicted ids; the next changes are those of --since-step %d",
                          *report.evicted_ids, report.step.value_or(0));
  }
  return summary;
}

}  // namespace

absl::Status Export(const Common& common, const TransferFlags& flags) {
  const Client client = Connect(common);
  std::vector<v1::TableInfo> tables;
  for (const TableKeys& table : flags.tables) {
    ASSIGN_OR_RETURN(tables.emplace_back(), client.OpenTable(table.name));
  }
  ASSIGN_OR_RETURN(formats::ExportWriter writer, WriterFor(common, flags, tables));
  const std::vector<formats::ExportPlan>& plans = writer.plans();
  for (const v1::TableInfo& table : tables) RETURN_IF_ERROR(CheckComplete(table));
  std::set<std::string> agreed;
  const auto check_destination = [&] {
    return flags.into ? CheckOutsideStores(ParentOf(plans.front().output.path))
                      : CheckExportDestination(plans, common.yes, agreed);
  };
  RETURN_IF_ERROR(check_destination());
  std::vector<TransferReport> reports;
  for (size_t i = 0; i < tables.size(); ++i) {
    ASSIGN_OR_RETURN(reports.emplace_back(),
                     WriteTable(flags, client, tables[i], plans[i], writer));
  }
  ASSIGN_OR_RETURN(const v1::ListTablesResponse now, client.ListTables());
  for (const v1::TableInfo& table : tables) {
    if (std::ranges::count(now.tables(), table.line(), &v1::TableInfo::line) > 0) continue;
    return absl::FailedPreconditionError(
        TableLabel(table.definition().name()) +
        " was restored, replaced or dropped during the export; export it again");
  }
  RETURN_IF_ERROR(check_destination());
  ASSIGN_OR_RETURN(const std::vector<std::string> files, writer.Finish());
  for (TransferReport& report : reports) {
    report.files = files;
    report.summary = ExportSummary(report);
  }
  PrintReports(reports, common.json);
  return absl::OkStatus();
}

}  // namespace embank::cli
