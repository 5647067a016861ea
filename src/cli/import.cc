// The verb `import`. It reads the file twice: once to check it, and once to send it as one load,
// which the server lists as partial until it has all of it. With --replace, that load goes into a
// draft.

#include "absl/strings/str_format.h"
#include "src/cli/connect.h"
#include "src/cli/export_source.h"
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
  absl::StatusOr<v1::TableInfo> table = client.OpenTable(flags.table());
  if (absl::IsNotFound(table.status())) return std::nullopt;
  RETURN_IF_ERROR(table.status());
  if (table->rows() == 0 || flags.replace || flags.merge) return *std::move(table);
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s has %d rows already%s; pass --replace to discard them, or --merge to write over those "
      "that the file has too",
      TableLabel(flags.table()), table->rows(),
      table->partial_loads().empty() ? "" : ", and a load that did not finish"));
}

// A file of changes alone would make a table that looks complete and is not.
absl::Status CheckHasBase(const Client& client, const TransferFlags& flags) {
  if (flags.merge && !absl::IsNotFound(client.OpenTable(flags.table()).status())) {
    return absl::OkStatus();
  }
  return formats::Unusable(
      flags.file, absl::StrFormat("it has only the changes since a step; import a whole export "
                                  "into %s first, and then this with --merge",
                                  TableLabel(flags.table())));
}

// After a failed load: drops the table if the import created it and no rows arrived, and otherwise
// adds to the error what is left behind.
absl::Status AfterFailure(const absl::Status& failure, const Client& client,
                          const TransferFlags& flags, const v1::TableInfo& table, bool is_new) {
  const absl::StatusOr<v1::TableInfo> now = client.OpenTable(flags.table());
  if (now.ok() && now->partial_loads().empty()) {
    if (is_new && now->rows() == 0) client.DropTable(table).IgnoreError();
    return failure;
  }
  return {failure.code(),
          absl::StrFormat("%s; %s is listed as partial if any rows reached it, so repeat the "
                          "import with %s",
                          failure.message(), TableLabel(flags.table()),
                          flags.merge ? "--merge" : "--replace")};
}

}  // namespace

absl::Status Import(const Common& common, const TransferFlags& flags) {
  if (flags.table().empty()) {
    return absl::InvalidArgumentError("give --table NAME, or --list to see what the file has");
  }
  ASSIGN_OR_RETURN(const formats::Input input, formats::FindInput(flags.file));
  const formats::Selection selection{flags.table(), flags.tables.front().keys, flags.weights_only};
  formats::ReadChoices choices{{flags.first_column}, {flags.partitions}, flags.markers};
  ASSIGN_OR_RETURN(formats::OpenedTable file, formats::OpenTable(input, selection, choices));
  TransferReport report{.table = flags.table(), .files = input.paths, .keys = file.roles};
  if (input.paths.size() == 1 && formats::IsOneOfShards(flags.file)) {
    report.notes.push_back(flags.file + " is one shard; to import all, leave its numbers out");
  }

  const Client client = Connect(common);
  report.evicted_ids = file.rows->facts().evicted_ids;
  if (report.evicted_ids) RETURN_IF_ERROR(CheckHasBase(client, flags));
  ASSIGN_OR_RETURN(std::optional<v1::TableInfo> existing, FindExisting(client, flags));
  ASSIGN_OR_RETURN(const auto exported, ParseSource(flags.file, file.rows->facts().source));
  if (exported && report.evicted_ids && existing)
    RETURN_IF_ERROR(CheckFollows(flags.file, *exported, *existing));
  if (file.partitioning.assumed && existing && existing->definition().mod_sharding()) {
    choices.order.table_has_mod = true;
    ASSIGN_OR_RETURN(file, formats::OpenTable(input, selection, choices));
  }
  if (!file.partitioning.note.empty()) report.notes.push_back(file.partitioning.note);
  RowSource& source = *file.rows;
  ASSIGN_OR_RETURN(
      v1::TableDefinition definition,
      existing ? existing->definition() : DefinitionFor(flags, source.facts(), report.notes));
  ASSIGN_OR_RETURN(const auto checker, Table::Make(0, definition));
  RETURN_IF_ERROR(CheckFit(flags, source.facts(), *checker, report.notes));
  source.SetInitialValue("accumulators", checker->rule().initial_accumulator);
  const bool discards =
      flags.replace && existing && (existing->rows() > 0 || !existing->partial_loads().empty());
  if (discards && existing->rows() > 0) {
    RETURN_IF_ERROR(Confirm(
        absl::StrFormat("replace the %d rows of %s", existing->rows(), TableLabel(flags.table())),
        common.yes));
  }
  ASSIGN_OR_RETURN(const RowSummary summary, CheckRows(flags.file, source, *checker));
  for (std::string& note : source.Notes()) report.notes.push_back(std::move(note));

  ASSIGN_OR_RETURN(const v1::TableInfo table,
                   discards   ? client.CreateTable(definition, v1::CreateTableRequest::DRAFT)
                   : existing ? *existing
                              : client.CreateTable(definition));
  if (discards && table.uid() == existing->uid())
    return absl::FailedPreconditionError(
        "the server cannot replace a table in one step; upgrade it");
  RETURN_IF_ERROR(source.VisitEvicted([&](std::span<const int64_t> ids) {
    return client.EvictIds(table, ids, /*history_steps=*/0).status();
  }));
  if (const absl::Status sent = SendRows(flags.file, source, summary, client, table); !sent.ok()) {
    if (!discards) return AfterFailure(sent, client, flags, table, !existing);
    client.DropTable(table).IgnoreError();
    return {sent.code(), absl::StrFormat("%s; %s is as it was, so repeat the import",
                                         sent.message(), TableLabel(flags.table()))};
  }
  // A whole export that is merged leaves the rows that its table has evicted.
  if (exported && table.line() != 0 && (table.rows() == 0 || report.evicted_ids))
    RETURN_IF_ERROR(client.SetSource(table, *exported));
  if (discards) RETURN_IF_ERROR(client.ReplaceTable(table).status());

  ASSIGN_OR_RETURN(const v1::TableInfo loaded, client.OpenTable(flags.table()));
  if (loaded.rows() < summary.rows) {
    report.notes.push_back(
        absl::StrFormat("%d rows repeat an earlier token or id; the last row of each was kept",
                        summary.rows - loaded.rows()));
  }
  report.rows = summary.rows;
  report.summary =
      absl::StrFormat("imported %d rows of dim %d into %s%s", summary.rows, checker->dim(),
                      existing ? "" : "the new ", TableLabel(flags.table()));
  if (report.evicted_ids) {
    absl::StrAppendFormat(&report.summary, ", and evicted %d ids", *report.evicted_ids);
  }
  PrintReports({&report, 1}, common.json);
  return absl::OkStatus();
}

}  // namespace embank::cli
