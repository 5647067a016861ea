#include "src/cluster/lookup.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/routing.h"
#include "src/table/encoding.h"
#include "src/table/exact_math.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

std::span<const float> DefaultOf(const v1::LookupRequest::Feature& feature) {
  return {feature.default_value().data(), static_cast<size_t>(feature.default_value_size())};
}

absl::Status CheckOptions(const Table& table, const v1::LookupRequest::Feature& feature) {
  if (!v1::Encoding_IsValid(feature.encoding())) {
    return table.Invalid(absl::StrFormat(
        "encoding %d is unknown; use FLOAT32, BFLOAT16, FLOAT16 or INT8", feature.encoding()));
  }
  const std::span<const float> values = DefaultOf(feature);
  if (values.size() > 1 && values.size() != table.dim()) {
    return table.Invalid(
        absl::StrFormat("the default has %d values, but the table has dim %d; give 1 or %d",
                        values.size(), table.dim(), table.dim()));
  }
  if (const std::optional<size_t> index = FindNonFinite(values)) {
    return table.Invalid(absl::StrFormat(
        "the default holds %g; use finite values, and ask which ids were found", values[*index]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Lookup> Lookup::Plan(const Store& store, const v1::LookupRequest& request) {
  Lookup lookup;
  if (request.features().empty()) return lookup;
  RETURN_IF_ERROR(CheckFeatureCount(request.features_size()));
  ASSIGN_OR_RETURN(lookup.space_, store.Find(request, request.features(0).table()));
  const std::shared_ptr<const TableSet> tables = lookup.space_->tables();
  uint64_t response_bytes = 0;
  for (const v1::LookupRequest::Feature& feature : request.features()) {
    ASSIGN_OR_RETURN(const auto entry, tables->Resolve(feature.table()));
    const Table& table = *entry->table;
    ASSIGN_OR_RETURN(const auto ids, table.CheckIds(feature.ids()));
    RETURN_IF_ERROR(CheckOptions(table, feature));
    lookup.features_.push_back({entry->table, ids, &feature});
    lookup.ids_ += ids.size();
    lookup.memory_bytes_ += WorkingBytes(*lookup.space_, table, ids.size());
    response_bytes += ids.size() * table.dim() * sizeof(float);
    if (response_bytes > kMaxMessageBytes) {
      return table.Invalid(
          absl::StrFormat("with these %d ids the rows would take %s as float32, and the limit is "
                          "%s; split the call",
                          ids.size(), HumanBytes(response_bytes), HumanBytes(kMaxMessageBytes)));
    }
  }
  RETURN_IF_ERROR(CheckIdCount(lookup.ids_));
  lookup.memory_bytes_ += 2 * response_bytes;
  return lookup;
}

absl::Status Lookup::Read(const Feature& feature, std::span<float> rows,
                          v1::LookupResponse::Extras& extras) const {
  const Table& table = *feature.table;
  const std::span<const float> fallback = DefaultOf(*feature.asked);
  const bool report_found = feature.asked->report_found();
  std::vector<uint8_t> found(report_found || !fallback.empty() ? feature.ids.size() : 0);
  RETURN_IF_ERROR(ReadRows(*space_, table, RowRead::Kind::kLookup, feature.ids, rows, found));
  if (const std::optional<Grid>& grid = table.grid()) grid->Round(rows);
  if (report_found) extras.set_found(std::string(AsBytes(found)));
  if (fallback.empty()) return absl::OkStatus();
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] != 0) continue;
    const std::span<float> row = rows.subspan(i * table.dim(), table.dim());
    if (fallback.size() == 1) {
      std::ranges::fill(row, fallback[0]);
    } else {
      std::ranges::copy(fallback, row.begin());
    }
  }
  return absl::OkStatus();
}

absl::Status Lookup::Run(v1::LookupResponse& response) const {
  const StandardArithmetic arithmetic;
  for (const Feature& feature : features_) {
    const size_t dim = feature.table->dim();
    std::string& bytes = *response.add_rows();
    v1::LookupResponse::Extras& extras = *response.add_extras();
    const std::span<float> rows = ResizeToNumbers<float>(bytes, feature.ids.size() * dim);
    RETURN_IF_ERROR(Read(feature, rows, extras));
    if (const v1::Encoding encoding = feature.asked->encoding(); encoding == v1::INT8) {
      bytes = EncodeInt8(rows, dim, extras);
    } else if (encoding != v1::FLOAT32) {
      bytes = EncodeFloats(encoding, rows);
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
