// The verb `import`. It reads the file twice: once to check it, and once to send it as one load,
// which the server lists as partial until it has all of it.

#include "absl/strings/str_format.h"
#include "src/cli/connect.h"
#include "src/cli/import_target.h"
#include "src/cli/terminal.h"
#include "src/cli/transfer.h"
#include "src/cli/transfer_report.h"
#include "src/formats/errors.h"
#include "src/formats/input.h"
#include "src/table/table.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

using formats::RowBatch;
using formats::RowSource;

// What the first pass over the file has found.
struct RowSummary {
  int64_t rows = 0;
  bool whole_vocabulary = false;  // The rows are all those of a fixed table, in order.
};

// Puts every row through the checks that the server will make.
absl::StatusOr<RowSummary> CheckRows(const std::string& path, RowSource& source,
                                     const Table& table) {
  ProgressLine line;
  const auto progress = line.Bytes("checking");
  RowSummary summary;
  bool consecutive = true;
  RowBatch batch;
  do {
    RETURN_IF_ERROR(source.Next(kMiB / sizeof(float) / (table.floats_per_row() + 2), batch));
    const std::span<const int64_t> ids = AsNumbers<int64_t>(batch.ids);
    absl::Status valid = table.CheckRange(ids);
    for (const auto& [slot, values] : batch.slots) {
      valid.Update(table.CheckSlot(slot, ids, values).status());
    }
    if (!valid.ok()) return formats::Unusable(path, valid.message());
    for (const int64_t id : ids) consecutive &= id == summary.rows++;
    progress(source.bytes_done(), source.bytes_total());
  } while (batch.rows > 0);
  RETURN_IF_ERROR(source.VisitEvicted([&](std::span<const int64_t> ids) {
    const absl::Status valid = table.CheckRange(ids);
    return valid.ok() ? valid : formats::Unusable(path, valid.message());
  }));
  summary.whole_vocabulary = consecutive && summary.rows == table.vocabulary_size();
  return summary;
}

absl::Status SendRows(const std::string& path, RowSource& source, const RowSummary& summary,
                      const Client& client, const v1::TableInfo& table) {
  ProgressLine line;
  const auto progress = line.Bytes("importing");
  std::optional<v1::Partition> whole;
  if (summary.whole_vocabulary) whole.emplace().set_num_shards(1);
  RowBatch batch;
  return client.LoadStream(
      table, summary.rows, whole, [&](size_t first, size_t rows, v1::Rows& sent) {
        if (first == 0) source.Rewind();
        RETURN_IF_ERROR(source.Next(rows, batch));
        if (batch.rows != rows)
          return formats::Unusable(path, "it has changed since it was checked");
        if (!whole) sent.set_ids(std::move(batch.ids));
        sent.set_parameters(std::move(batch.parameters));
        for (auto& [slot, values] : batch.slots) (*sent.mutable_slots())[slot] = std::move(values);
        progress(source.bytes_done(), source.bytes_total());
        return absl::OkStatus();
      });
}

// The table that has the name now, if the flags allow for one.
absl::StatusOr<std::optional<v1::TableInfo>> FindExisting(const Client& client,
                                                          const TransferFlags& flags) {
  absl::StatusOr<v1::TableInfo> table = client.OpenTable(flags.table);
  if (absl::IsNotFound(table.status())) return std::nullopt;
  RETURN_IF_ERROR(table.status());
  if (table->rows() == 0 || flags.replace || flags.merge) return *std::move(table);
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s has %d rows already%s; pass --replace to discard them, or --merge to write over those "
      "that the file has too",
      TableLabel(flags.table), table->rows(),
      table->partial_loads().empty() ? "" : ", and a load that did not finish"));
}

// A file of changes alone would make a table that looks complete and is not.
absl::Status CheckHasBase(const Client& client, const TransferFlags& flags) {
  if (flags.merge && !absl::IsNotFound(client.OpenTable(flags.table).status())) {
    return absl::OkStatus();
  }
  return formats::Unusable(
      flags.file, absl::StrFormat("it has only the changes since a step; import a whole export "
                                  "into %s first, and then this with --merge",
                                  TableLabel(flags.table)));
}

// After a failed load: drops the table if the import created it and no rows arrived, and otherwise
// adds to the error what is left behind.
absl::Status AfterFailure(const absl::Status& failure, const Client& client,
                          const TransferFlags& flags, const v1::TableInfo& table, bool is_new) {
  const absl::StatusOr<v1::TableInfo> now = client.OpenTable(flags.table);
  if (now.ok() && now->partial_loads().empty()) {
    if (is_new && !flags.replace && now->rows() == 0) client.DropTable(table).IgnoreError();
    return failure;
  }
  return {failure.code(),
          absl::StrFormat("%s; %s is listed as partial if any rows reached it, so repeat the "
                          "import with %s",
                          failure.message(), TableLabel(flags.table),
                          flags.merge ? "--merge" : "--replace")};
}

}  // namespace

absl::Status Import(const Common& common, const TransferFlags& flags) {
  if (flags.table.empty()) {
    return absl::InvalidArgumentError("give --table NAME, or --list to see what the file has");
  }
  ASSIGN_OR_RETURN(const formats::Roles keys, KeysOf(flags));
  ASSIGN_OR_RETURN(const formats::Input input, formats::FindInput(flags.file));
  ASSIGN_OR_RETURN(
      const formats::OpenedTable file,
      formats::OpenTable(input, {flags.table, keys, flags.weights_only}, flags.integer_tokens));
  RowSource& source = *file.rows;
  TransferReport report{.table = flags.table, .files = input.paths, .keys = file.roles};
  if (input.paths.size() == 1 && formats::IsOneOfShards(flags.file)) {
    report.notes.push_back(flags.file + " is one shard; to import all, leave its numbers out");
  }

  const Client client = Connect(common);
  report.evicted_ids = source.facts().evicted_ids;
  if (report.evicted_ids) RETURN_IF_ERROR(CheckHasBase(client, flags));
  ASSIGN_OR_RETURN(std::optional<v1::TableInfo> existing, FindExisting(client, flags));
  ASSIGN_OR_RETURN(
      v1::TableDefinition definition,
      existing ? existing->definition() : DefinitionFor(flags, source.facts(), report.notes));
  ASSIGN_OR_RETURN(const auto checker, Table::Make(0, definition));
  RETURN_IF_ERROR(CheckFit(flags, source.facts(), *checker, report.notes));
  const bool discards =
      flags.replace && existing && (existing->rows() > 0 || !existing->partial_loads().empty());
  if (discards && existing->rows() > 0) {
    RETURN_IF_ERROR(Confirm(
        absl::StrFormat("replace the %d rows of %s", existing->rows(), TableLabel(flags.table)),
        common.yes));
  }
  ASSIGN_OR_RETURN(const RowSummary summary, CheckRows(flags.file, source, *checker));
  for (std::string& note : source.Notes()) report.notes.push_back(std::move(note));

  // A file with the whole vocabulary overwrites every row, so the table need not be created again.
  // It keeps its table_id, and clients that have it open go on working.
  const bool is_new = !existing || (discards && !summary.whole_vocabulary);
  if (is_new && existing) RETURN_IF_ERROR(client.DropTable(*existing));
  ASSIGN_OR_RETURN(const v1::TableInfo table, is_new ? client.CreateTable(definition) : *existing);
  RETURN_IF_ERROR(source.VisitEvicted([&](std::span<const int64_t> ids) {
    return client.EvictIds(table, ids, /*history_steps=*/0).status();
  }));
  if (const absl::Status sent = SendRows(flags.file, source, summary, client, table); !sent.ok()) {
    return AfterFailure(sent, client, flags, table, is_new);
  }

  ASSIGN_OR_RETURN(const v1::TableInfo loaded, client.OpenTable(flags.table));
  if (loaded.rows() < summary.rows) {
    report.notes.push_back(
        absl::StrFormat("%d rows repeat an earlier token or id; the last row of each was kept",
                        summary.rows - loaded.rows()));
  }
  if (existing && existing->table_id() != loaded.table_id()) {
    report.notes.push_back(
        absl::StrFormat("the table was made anew, so its table_id is %d now", loaded.table_id()));
  }
  report.rows = summary.rows;
  report.summary =
      absl::StrFormat("imported %d rows of dim %d into %s%s", summary.rows, checker->dim(),
                      existing ? "" : "the new ", TableLabel(flags.table));
  if (report.evicted_ids) {
    absl::StrAppendFormat(&report.summary, ", and evicted %d ids", *report.evicted_ids);
  }
  PrintReport(report, common.json);
  return absl::OkStatus();
}

}  // namespace embank::cli
