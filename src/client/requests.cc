#include "src/client/requests.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "storage/base/bytes.h"

namespace embank {

v1::TableRef RefOf(const v1::TableInfo& table) {
  v1::TableRef ref;
  ref.set_table_name(table.definition().name());
  ref.set_uid(table.uid());
  ref.set_by_uid(true);
  return ref;
}

absl::Status Invalid(const v1::TableInfo& table, absl::string_view message) {
  return absl::InvalidArgumentError(
      absl::StrCat(TableLabel(table.definition().name()), ": ", message));
}

absl::StatusOr<std::shared_ptr<const Table>> CheckerFor(const v1::TableInfo& table) {
  v1::TableDefinition definition = table.definition();
  return Table::Make(0, definition);
}

absl::Status CheckLength(const v1::TableInfo& table, absl::string_view what, size_t floats,
                         const FeatureSize& size) {
  const size_t dim = DimOf(table);
  if (floats == size.rows * dim) return absl::OkStatus();
  return Invalid(
      table, absl::StrFormat(
                 "%s hold %d values for %d %s, but the table has dim %d; pass %d values", what,
                 floats, size.rows, size.offsets.empty() ? "ids" : "bags", dim, size.rows * dim));
}

absl::StatusOr<FeatureSize> SizeOf(const v1::TableInfo& table, std::span<const int64_t> ids,
                                   const std::optional<BagsView>& bags) {
  const size_t bytes_per_row = BytesPerRow(DimOf(table));
  if (!bags) return FeatureSize{ids.size(), bytes_per_row};
  const std::span<const int64_t> offsets = bags->offsets;
  if (offsets.empty() || offsets.front() != 0 || !std::ranges::is_sorted(offsets) ||
      std::cmp_not_equal(offsets.back(), ids.size())) {
    return Invalid(table, absl::StrFormat("the %d offsets do not rise from 0 to the %d ids; give "
                                          "each bag's start, and then the last one's end",
                                          offsets.size(), ids.size()));
  }
  if (!bags->weights.empty() && bags->weights.size() != ids.size()) {
    return Invalid(table,
                   absl::StrFormat("there are %d weights for %d ids; pass one for each, or none",
                                   bags->weights.size(), ids.size()));
  }
  return FeatureSize{offsets.size() - 1, bytes_per_row, offsets};
}

std::string PutBags(const BagsView& bags, std::span<const int64_t> ids, const Piece& piece,
                    v1::Bags& message) {
  const std::span<const int64_t> offsets = bags.offsets.subspan(piece.first_row, piece.rows + 1);
  std::ranges::transform(
      offsets, ResizeToNumbers<int64_t>(*message.mutable_offsets(), offsets.size()).begin(),
      [&](int64_t offset) { return offset - offsets.front(); });
  const Piece run{.first_row = static_cast<size_t>(offsets.front()),
                  .rows = static_cast<size_t>(offsets.back() - offsets.front())};
  message.set_combiner(bags.combiner);
  if (!bags.weights.empty()) message.set_weights(BytesOf(bags.weights, run));
  if (bags.padding_id) message.set_padding_id(*bags.padding_id);
  return BytesOf(ids, run);
}

}  // namespace embank
