#include "src/cluster/lookup.h"

#include "absl/strings/str_format.h"
#include "src/cluster/routing.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {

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
    lookup.features_.push_back({entry->table, ids});
    lookup.ids_ += ids.size();
    lookup.memory_bytes_ += WorkingBytes(*lookup.space_, table, ids.size());
    response_bytes += ids.size() * table.dim() * sizeof(float);
    if (response_bytes > kMaxMessageBytes) {
      return table.Invalid(absl::StrFormat(
          "with these %d ids the response would take %s, and the limit is %s; split the call",
          ids.size(), HumanBytes(response_bytes), HumanBytes(kMaxMessageBytes)));
    }
  }
  RETURN_IF_ERROR(CheckIdCount(lookup.ids_));
  lookup.memory_bytes_ += 2 * response_bytes;
  return lookup;
}

absl::Status Lookup::Run(v1::LookupResponse& response) const {
  for (const auto& [table, ids] : features_) {
    const auto out = ResizeToNumbers<float>(*response.add_rows(), ids.size() * table->dim());
    RETURN_IF_ERROR(ReadRows(*space_, *table, RowRead::Kind::kLookup, ids, out));
  }
  return absl::OkStatus();
}

}  // namespace embank
