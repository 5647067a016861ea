#include "src/shard/change.h"

#include <cstring>

#include "embank/stored/shard.pb.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank {
namespace {

absl::Status Malformed() {
  return absl::DataLossError("the record is malformed; restore the store from a backup");
}

// Removes `count` bytes from the front of `rest` and returns them.
absl::StatusOr<absl::string_view> Take(absl::string_view& rest, uint64_t count) {
  if (count > rest.size()) return Malformed();
  const absl::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

template <typename T>
std::vector<T> CopyNumbers(absl::string_view bytes) {
  std::vector<T> numbers(bytes.size() / sizeof(T));
  if (!bytes.empty()) std::memcpy(numbers.data(), bytes.data(), bytes.size());
  return numbers;
}

}  // namespace

EncodedChange::EncodedChange(const Change& change,
                             absl::FunctionRef<bool(const Table&)> needs_definition) {
  stored::ChangeHeader header;
  header.set_writer(change.request.writer);
  header.set_sequence(change.request.sequence);
  if (change.step) header.set_step(*change.step);
  pieces_.emplace_back();
  for (const Change::Part& part : change.parts) {
    stored::ChangeHeader::Part& described = *header.add_parts();
    described.set_table(part.table->number());
    if (needs_definition(*part.table)) described.set_definition(part.table->definition());
    described.set_is_load(part.is_load);
    if (part.columns) {
      described.set_first_column(part.columns->first);
      described.set_columns(part.columns->count);
    }
    described.set_rows(part.ids.size());
    described.set_floats_per_row(part.floats_per_id());
    described.set_learning_rate(part.learning_rate);
    pieces_.push_back(AsBytes(part.ids));
    pieces_.push_back(AsBytes(part.values));
  }
  AppendNumber<uint32_t>(header_, header.ByteSizeLong());
  header.AppendToString(&header_);
  pieces_.front() = header_;
}

absl::StatusOr<Change> DecodeChange(absl::string_view record, TableResolver resolve) {
  ASSIGN_OR_RETURN(const absl::string_view length, Take(record, sizeof(uint32_t)));
  ASSIGN_OR_RETURN(const absl::string_view bytes, Take(record, NumberAt<uint32_t>(length, 0)));
  stored::ChangeHeader header;
  if (!header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Malformed();

  Change change{.request = {header.writer(), header.sequence()}};
  if (header.has_step()) change.step = header.step();
  for (const stored::ChangeHeader::Part& described : header.parts()) {
    const uint64_t rows = described.rows();
    ASSIGN_OR_RETURN(const absl::string_view ids, Take(record, rows * sizeof(int64_t)));
    ASSIGN_OR_RETURN(const absl::string_view values,
                     Take(record, rows * described.floats_per_row() * sizeof(float)));
    ASSIGN_OR_RETURN(auto table, resolve(described.table(), described.definition()));
    if (!table) continue;
    std::optional<Columns> columns;
    if (described.columns() > 0) {
      columns = {described.first_column(), described.columns()};
      if (columns->first + columns->count > table->dim()) return Malformed();
    }
    change.parts.push_back({.table = std::move(table),
                            .is_load = described.is_load(),
                            .columns = columns,
                            .learning_rate = described.learning_rate(),
                            .ids = CopyNumbers<int64_t>(ids),
                            .values = CopyNumbers<float>(values)});
    if (change.parts.back().floats_per_id() != described.floats_per_row()) return Malformed();
  }
  if (!record.empty()) return Malformed();
  return change;
}

}  // namespace embank
