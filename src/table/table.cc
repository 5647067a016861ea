#include "src/table/table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "embank/v1/embank.pb.h"
#include "src/table/definition.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

std::span<const float> FloatsIn(absl::string_view bytes) {
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace

std::string TableLabel(absl::string_view name) {
  size_t shown = std::min(name.size(), kMaxTableNameBytes);
  while (shown < name.size() && shown > 0 && (name[shown] & 0xc0) == 0x80) --shown;
  return absl::StrCat("table '", absl::Utf8SafeCEscape(name.substr(0, shown)),
                      shown < name.size() ? "...'" : "'");
}

absl::StatusOr<std::shared_ptr<const Table>> Table::Make(uint32_t number,
                                                         v1::TableDefinition& definition) {
  RETURN_IF_ERROR(Annotate(CompleteDefinition(definition), TableLabel(definition.name())));
  return std::shared_ptr<const Table>(new Table(number, definition));
}

absl::StatusOr<std::shared_ptr<const Table>> Table::Parse(uint32_t number,
                                                          const std::string& definition) {
  v1::TableDefinition parsed;
  if (!parsed.ParseFromString(definition)) {
    return absl::DataLossError(absl::StrFormat(
        "the definition of table number %d does not parse; restore the store from a backup",
        number));
  }
  return Make(number, parsed);
}

Table::Table(uint32_t number, const v1::TableDefinition& definition)
    : number_(number),
      name_(definition.name()),
      dim_(definition.dim()),
      rule_(RuleOf(definition.optimizer())),
      floats_per_row_(rule_.FloatsPerRow(dim_)),
      packing_(static_cast<Precision>(definition.storage()), dim_, floats_per_row_),
      initializer_(InitializerOf(definition)),
      grid_(GridOf(definition)),
      layout_(definition.mod_sharding() ? Layout::kMod : Layout::kDiv),
      admit_after_(definition.admit_after()),
      definition_(definition.SerializeAsString()) {
  if (definition.has_vocabulary_size()) vocabulary_size_ = definition.vocabulary_size();
}

void Table::Initialize(int64_t id, std::span<float> row) const {
  initializer_.Fill(id, row.first(dim_));
  packing_.RoundToNearest(row.first(dim_));
  if (row.size() > dim_) InitializeSlots(rule_, dim_, row.data());
}

absl::StatusOr<std::span<const int64_t>> Table::CheckIds(const std::string& bytes,
                                                         std::optional<int64_t> padding_id) const {
  if (bytes.size() % sizeof(int64_t) != 0) {
    return Invalid(absl::StrFormat(
        "the ids take %d bytes, which is no multiple of 8; send little-endian int64 values",
        bytes.size()));
  }
  const std::span<const int64_t> ids = AsNumbers<int64_t>(bytes);
  RETURN_IF_ERROR(CheckRange(ids, padding_id));
  return ids;
}

absl::Status Table::CheckRange(std::span<const int64_t> ids,
                               std::optional<int64_t> padding_id) const {
  if (!vocabulary_size_) return absl::OkStatus();
  const int64_t size = *vocabulary_size_;
  const auto outside = std::ranges::find_if(
      ids, [&](int64_t id) { return (id < 0 || id >= size) && id != padding_id; });
  if (outside == ids.end()) return absl::OkStatus();
  return Invalid(absl::StrFormat(
      "id %d is out of range for a vocabulary of %d; use ids from 0 to %d, or a table with no "
      "vocabulary_size",
      *outside, size, size - 1));
}

absl::StatusOr<std::span<const uint32_t>> Table::CheckCounts(const std::string& bytes,
                                                             size_t ids) const {
  if (bytes.empty() || bytes.size() == ids * sizeof(uint32_t)) return AsNumbers<uint32_t>(bytes);
  return Invalid(absl::StrFormat("the counts take %d bytes for %d ids; send a uint32 for each",
                                 bytes.size(), ids));
}

absl::Status Table::CheckValues(absl::string_view what, std::span<const int64_t> ids,
                                absl::string_view values, std::optional<Columns> columns) const {
  const Columns held = columns.value_or(Columns{0, dim_});
  const size_t expected = ids.size() * held.count;
  if (values.size() != expected * sizeof(float)) {
    return Invalid(absl::StrFormat(
        "%s hold %.10g values for %d ids, but %s %d; send %d float32 values", what,
        static_cast<double>(values.size()) / sizeof(float), ids.size(),
        held.count == dim_ ? "the table has dim" : "each id takes", held.count, expected));
  }
  const std::span<const float> floats = FloatsIn(values);
  if (const std::optional<size_t> index = FindNonFinite(floats)) {
    return InvalidValue(what, ids, floats, held, *index,
                        "send only finite values, not NaN or infinity");
  }
  return absl::OkStatus();
}

absl::Status Table::CheckWeights(std::span<const int64_t> ids, absl::string_view values,
                                 std::optional<Columns> columns) const {
  RETURN_IF_ERROR(CheckValues("the parameters", ids, values, columns));
  const std::optional<size_t> index = packing_.FindTooLarge(FloatsIn(values));
  if (!index) return absl::OkStatus();
  return InvalidValue("the parameters", ids, FloatsIn(values), columns.value_or(Columns{0, dim_}),
                      *index,
                      absl::StrFormat("its storage holds weights up to %g, so use float32 storage",
                                      LargestWeight(packing_.precision())));
}

absl::StatusOr<size_t> Table::CheckSlot(const std::string& name, std::span<const int64_t> ids,
                                        absl::string_view values,
                                        std::optional<Columns> columns) const {
  const std::span<const char* const> slots = rule_.slots();
  const auto slot = std::ranges::find(slots, name);
  if (slot == slots.end()) {
    return Invalid(absl::StrFormat("its optimizer has no slot '%s'; leave that out (its slots: %s)",
                                   absl::CHexEscape(name.substr(0, kMaxTableNameBytes)),
                                   slots.empty() ? "none" : absl::StrJoin(slots, ", ")));
  }
  const Columns held = SlotColumns(columns.value_or(Columns{0, dim_}));
  RETURN_IF_ERROR(CheckValues("the " + name, ids, values, held));
  if (name == "accumulators" || name == "velocities") {
    const std::span<const float> floats = FloatsIn(values);
    const auto negative = std::ranges::find_if(floats, [](float value) { return value < 0; });
    if (negative != floats.end()) {
      return InvalidValue("the " + name, ids, floats, held, negative - floats.begin(),
                          "they are sums of squares, so send zero or more");
    }
  }
  return slot - slots.begin();
}

absl::StatusOr<float> Table::RateOf(std::optional<float> own, std::span<const float> by_tag) const {
  if (own || !rule_.learning_rate_tag) return own.value_or(rule_.learning_rate);
  const auto tag = static_cast<size_t>(*rule_.learning_rate_tag);
  if (tag < by_tag.size()) return by_tag[tag];
  return Invalid(absl::StrFormat(
      "its learning rate is dynamic, with tag %d, and the update has %d rates by tag; pass a "
      "learning_rate, or learning_rates with one for each tag",
      tag, by_tag.size()));
}

absl::Status Table::CheckRate(float rate, float first_rate) const {
  if (const absl::Status usable = CheckLearningRate(rule_, rate); !usable.ok()) {
    return Invalid(usable.message());
  }
  if (rate == first_rate) return absl::OkStatus();
  return Invalid(absl::StrFormat(
      "its features make one step, but have the learning rates %g and %g; give them the same",
      first_rate, rate));
}

absl::Status Table::CheckStep(std::optional<int64_t> step) const {
  if (rule_.bias_correction && step.value_or(0) < 1) {
    return Invalid(absl::StrCat("step is ", step ? absl::StrCat(*step) : "left out",
                                ", and Adam's bias_correction needs it; count the steps from 1"));
  }
  if (step.value_or(0) >= 0) return absl::OkStatus();
  return Invalid(
      absl::StrFormat("step is %d; use zero or more, or leave it out", step.value_or(0)));
}

absl::StatusOr<Columns> Table::ColumnsOf(const v1::Columns& columns) const {
  if (columns.start() < 0 || columns.start() >= columns.end() ||
      std::cmp_greater(columns.end(), dim_)) {
    return Invalid(absl::StrFormat(
        "the columns start at %d and end before %d; name one or more of the columns 0 to %d",
        columns.start(), columns.end(), dim_ - 1));
  }
  return Columns{static_cast<size_t>(columns.start()),
                 static_cast<size_t>(columns.end() - columns.start())};
}

Layout Table::LayoutOf(const v1::Partition& partition) const {
  if (!partition.has_layout()) return layout_;
  return partition.layout() == v1::Partition::MOD ? Layout::kMod : Layout::kDiv;
}

absl::StatusOr<Partition> Table::PartitionOf(const v1::Partition& partition) const {
  if (!vocabulary_size_) {
    return Invalid(
        "it has no vocabulary_size, so its rows cannot be named by num_shards and shard_id; give "
        "their ids instead");
  }
  if (!v1::Partition::Layout_IsValid(partition.layout())) {
    return Invalid(absl::StrFormat("layout %d is unknown; use div or mod", partition.layout()));
  }
  const auto found = Partition::Of(*vocabulary_size_, partition.num_shards(), partition.shard_id(),
                                   LayoutOf(partition));
  return found.ok() ? found : Invalid(found.status().message());
}

absl::Status Table::InvalidValue(absl::string_view what, std::span<const int64_t> ids,
                                 std::span<const float> values, Columns columns, size_t index,
                                 absl::string_view remedy) const {
  return Invalid(absl::StrFormat("%s hold %g for id %d, column %d; %s", what, values[index],
                                 ids[index / columns.count], columns.first + index % columns.count,
                                 remedy));
}

absl::Status Table::Invalid(absl::string_view message) const {
  return absl::InvalidArgumentError(absl::StrCat(TableLabel(name_), ": ", message));
}

}  // namespace embank
