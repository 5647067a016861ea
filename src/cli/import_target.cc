#include "src/cli/import_target.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/errors.h"
#include "src/table/table.h"

namespace embank::cli {
namespace {

using formats::RowSource;
using formats::Unusable;

// Sets the optimizer that has the file's slots, and returns its name.
const char* ChooseOptimizer(const RowSource::Facts& file, v1::Optimizer& optimizer) {
  const auto has = [&](const char* slot) { return file.slot_widths.contains(slot); };
  if (has("linears")) {
    optimizer.mutable_ftrl();
    return "FTRL";
  }
  if (has("velocities")) {
    optimizer.mutable_adam();
    return "Adam";
  }
  if (has("momenta") && has("accumulators")) {
    optimizer.mutable_adagrad_momentum();
    return "AdagradMomentum";
  }
  if (has("momenta")) {
    optimizer.mutable_momentum();
    return "Momentum";
  }
  if (!has("accumulators")) return "SGD";
  if (file.slot_widths.at("accumulators") != file.dim) {
    optimizer.mutable_rowwise_adagrad();
    return "row-wise Adagrad";
  }
  optimizer.mutable_adagrad();
  return "Adagrad";
}

}  // namespace

absl::StatusOr<v1::TableDefinition> DefinitionFor(const TransferFlags& flags,
                                                  const RowSource::Facts& file,
                                                  std::vector<std::string>& notes) {
  v1::TableDefinition definition;
  if (!file.definition.empty()) {
    if (!google::protobuf::util::JsonStringToMessage(file.definition, &definition).ok()) {
      return Unusable(flags.file,
                      "its record of the table is damaged, or from a later release; create the "
                      "table first, or upgrade");
    }
  } else {
    definition.set_dim(file.dim);
    if (!file.has_ids) definition.set_vocabulary_size(*file.rows);
    notes.push_back(absl::StrFormat(
        "the file has no optimizer settings, so the table has %s with its defaults; for others, "
        "call set_optimizer, or create the table before importing",
        ChooseOptimizer(file, *definition.mutable_optimizer())));
  }
  if (file.rows == 0 && !file.has_ids) return Unusable(flags.file, "it has no rows to import");
  definition.set_name(flags.table());
  return definition;
}

absl::Status CheckFit(const TransferFlags& flags, const RowSource::Facts& file, const Table& table,
                      std::vector<std::string>& notes) {
  const std::string label = TableLabel(table.name());
  if (std::cmp_not_equal(file.dim, table.dim())) {
    return Unusable(flags.file,
                    absl::StrFormat("its rows have %d values, but %s has dim %d; import into a "
                                    "new table, or drop this one first",
                                    file.dim, label, table.dim()));
  }
  if (const std::optional<int64_t> size = table.vocabulary_size();
      size && !file.has_ids && (flags.merge ? file.rows > size : file.rows != size)) {
    return Unusable(
        flags.file,
        absl::StrFormat("it has %d rows, but %s has a vocabulary of %d; %s", *file.rows, label,
                        *size,
                        file.rows < size ? "give all its shards, or --merge to load the first ids"
                                         : "import into a new table, or drop this one first"));
  }
  const std::span<const char* const> slots = table.rule().slots();
  for (const auto& [slot, width] : file.slot_widths) {
    if (std::ranges::count(slots, slot) > 0 && std::cmp_equal(width, table.slot_dim())) continue;
    return Unusable(
        flags.file,
        absl::StrFormat("it has %s of width %d, which the optimizer of %s lacks (its "
                        "slots: %s); pass --weights-only, or import into a table with "
                        "the file's optimizer",
                        slot, width, label, slots.empty() ? "none" : absl::StrJoin(slots, ", ")));
  }
  for (const absl::string_view slot : slots) {
    if (flags.weights_only || file.slot_widths.contains(std::string(slot))) continue;
    notes.push_back(absl::StrCat("the file has no ", slot, ", so they start afresh"));
  }
  return absl::OkStatus();
}

}  // namespace embank::cli
