#include "src/table/table.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "embank/v1/embank.pb.h"
#include "src/table/definition.h"
#include "src/table/limits.h"
#include "storage/bytes.h"
#include "storage/status.h"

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
      floats_per_row_(dim_ * (1 + rule_.slots().size())),
      initializer_(InitializerOf(definition)),
      definition_(definition.SerializeAsString()) {
  if (definition.has_vocabulary_size()) vocabulary_size_ = definition.vocabulary_size();
}

void Table::Initialize(int64_t id, std::span<float> row) const {
  initializer_.Fill(id, row.first(dim_));
  if (row.size() > dim_) InitializeSlots(rule_, dim_, row.data());
}

absl::StatusOr<std::span<const int64_t>> Table::CheckIds(const std::string& bytes) const {
  if (bytes.size() % sizeof(int64_t) != 0) {
    return Invalid(absl::StrFormat(
        "the ids take %d bytes, which is no multiple of 8; send little-endian int64 values",
        bytes.size()));
  }
  const std::span<const int64_t> ids = AsNumbers<int64_t>(bytes);
  RETURN_IF_ERROR(CheckRange(ids));
  return ids;
}

absl::Status Table::CheckRange(std::span<const int64_t> ids) const {
  if (!vocabulary_size_) return absl::OkStatus();
  const int64_t size = *vocabulary_size_;
  const auto outside = std::ranges::find_if(ids, [&](int64_t id) { return id < 0 || id >= size; });
  if (outside == ids.end()) return absl::OkStatus();
  return Invalid(absl::StrFormat(
      "id %d is out of range for a vocabulary of %d; use ids from 0 to %d, or a table with no "
      "vocabulary_size",
      *outside, size, size - 1));
}

absl::Status Table::CheckValues(absl::string_view what, std::span<const int64_t> ids,
                                absl::string_view values) const {
  const size_t expected = ids.size() * dim_;
  if (values.size() != expected * sizeof(float)) {
    return Invalid(absl::StrFormat(
        "%s hold %.10g values for %d ids, but the table has dim %d; send %d float32 values", what,
        static_cast<double>(values.size()) / sizeof(float), ids.size(), dim_, expected));
  }
  const std::span<const float> floats = FloatsIn(values);
  if (const std::optional<size_t> index = FindNonFinite(floats)) {
    return InvalidValue(what, ids, floats, *index, "send only finite values, not NaN or infinity");
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Table::CheckSlot(const std::string& name, std::span<const int64_t> ids,
                                        absl::string_view values) const {
  const std::span<const char* const> slots = rule_.slots();
  const auto slot = std::ranges::find(slots, name);
  if (slot == slots.end()) {
    return Invalid(absl::StrFormat("its optimizer has no slot '%s'; leave that out (its slots: %s)",
                                   absl::CHexEscape(name.substr(0, kMaxTableNameBytes)),
                                   slots.empty() ? "none" : absl::StrJoin(slots, ", ")));
  }
  RETURN_IF_ERROR(CheckValues("the " + name, ids, values));
  if (name == "accumulators") {
    const std::span<const float> floats = FloatsIn(values);
    const auto negative = std::ranges::find_if(floats, [](float value) { return value < 0; });
    if (negative != floats.end()) {
      return InvalidValue("the " + name, ids, floats, negative - floats.begin(),
                          "they are sums of squares, so send zero or more");
    }
  }
  return slot - slots.begin();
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

absl::StatusOr<Partition> Table::PartitionOf(const v1::Partition& partition) const {
  if (!vocabulary_size_) {
    return Invalid(
        "it has no vocabulary_size, so its rows cannot be named by num_shards and shard_id; give "
        "their ids instead");
  }
  if (!v1::Partition::Layout_IsValid(partition.layout())) {
    return Invalid(absl::StrFormat("layout %d is unknown; use div or mod", partition.layout()));
  }
  const auto found =
      Partition::Of(*vocabulary_size_, partition.num_shards(), partition.shard_id(),
                    partition.layout() == v1::Partition::MOD ? Layout::kMod : Layout::kDiv);
  return found.ok() ? found : Invalid(found.status().message());
}

absl::Status Table::InvalidValue(absl::string_view what, std::span<const int64_t> ids,
                                 std::span<const float> values, size_t index,
                                 absl::string_view remedy) const {
  return Invalid(absl::StrFormat("%s hold %g for id %d, column %d; %s", what, values[index],
                                 ids[index / dim_], index % dim_, remedy));
}

absl::Status Table::Invalid(absl::string_view message) const {
  return absl::InvalidArgumentError(absl::StrCat(TableLabel(name_), ": ", message));
}

}  // namespace embank
