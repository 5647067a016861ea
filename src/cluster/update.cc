#include "src/cluster/update.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "src/cluster/routing.h"
#include "src/table/encoding.h"
#include "src/table/exact_math.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr size_t kFloatsPerRun = 4096;

// Shows `visit` a feature's ids with their gradients as float32. Narrow ones are widened a few rows
// at a time, so that they take no more memory than their message.
template <typename Visitor>
absl::Status VisitGradients(const v1::UpdateRequest::Feature& feature, size_t dim, Visitor visit) {
  const std::span<const int64_t> ids = AsNumbers<int64_t>(feature.ids());
  if (feature.encoding() == v1::FLOAT32) return visit(ids, AsNumbers<float>(feature.gradients()));
  const std::span<const uint16_t> bits = AsNumbers<uint16_t>(feature.gradients());
  const size_t rows_per_run = std::max<size_t>(1, kFloatsPerRun / dim);
  std::vector<float> wide;
  for (size_t first = 0; first < ids.size(); first += rows_per_run) {
    const size_t rows = std::min(rows_per_run, ids.size() - first);
    wide.resize(rows * dim);
    Widen(feature.encoding(), bits.subspan(first * dim, rows * dim), wide);
    RETURN_IF_ERROR(visit(ids.subspan(first, rows), wide));
  }
  return absl::OkStatus();
}

absl::Status CheckGradients(const Table& table, std::span<const int64_t> ids,
                            const v1::UpdateRequest::Feature& feature) {
  const v1::Encoding encoding = feature.encoding();
  RETURN_IF_ERROR(CheckGradientEncoding(table, encoding));
  if (encoding == v1::FLOAT32) return table.CheckValues("the gradients", ids, feature.gradients());
  if (const size_t values = ids.size() * table.dim();
      feature.gradients().size() != values * sizeof(uint16_t)) {
    return table.Invalid(absl::StrFormat(
        "the gradients take %d bytes for %d ids, but the table has dim %d; send %d %s values",
        feature.gradients().size(), ids.size(), table.dim(), values, v1::Encoding_Name(encoding)));
  }
  return VisitGradients(feature, table.dim(),
                        [&](std::span<const int64_t> run, std::span<const float> gradients) {
                          return table.CheckValues("the gradients", run, AsBytes(gradients));
                        });
}

}  // namespace

absl::StatusOr<Update> Update::Plan(const Store& store, const v1::UpdateRequest& request) {
  Update update;
  if (request.features().empty()) return update;
  RETURN_IF_ERROR(CheckFeatureCount(request.features_size()));
  ASSIGN_OR_RETURN(update.space_, store.Find(request, request.features(0).table()));
  const std::shared_ptr<const TableSet> tables = update.space_->tables();
  if (request.has_step()) update.step_ = request.step();
  const std::span rates_by_tag(request.learning_rates().data(), request.learning_rates_size());
  for (const v1::UpdateRequest::Feature& feature : request.features()) {
    ASSIGN_OR_RETURN(const auto entry, tables->Resolve(feature.table()));
    RETURN_IF_ERROR(entry->table->CheckStep(update.step_));
    RETURN_IF_ERROR(update.Add(entry->table, feature, rates_by_tag));
  }
  RETURN_IF_ERROR(CheckIdCount(update.ids_));
  ASSIGN_OR_RETURN(update.request_, store.CheckWriter(request.writer()));
  RETURN_IF_ERROR(store.CheckWritable(update.memory_bytes_));
  return update;
}

absl::Status Update::Add(const std::shared_ptr<const Table>& table,
                         const v1::UpdateRequest::Feature& feature,
                         std::span<const float> rates_by_tag) {
  ASSIGN_OR_RETURN(const auto ids, table->CheckIds(feature.ids()));
  RETURN_IF_ERROR(CheckGradients(*table, ids, feature));
  const auto own =
      feature.has_learning_rate() ? std::optional(feature.learning_rate()) : std::nullopt;
  ASSIGN_OR_RETURN(const float rate, table->RateOf(own, rates_by_tag));
  Group& group = groups_.try_emplace(table->number(), table, rate).first->second;
  RETURN_IF_ERROR(table->CheckRate(rate, group.learning_rate));
  group.ids.push_back(ids);
  group.features.push_back(&feature);
  ids_ += ids.size();
  memory_bytes_ += 2 * ids.size() * (sizeof(int64_t) + table->dim() * sizeof(float)) +
                   WorkingBytes(*space_, *table, ids.size());
  return absl::OkStatus();
}

absl::Status Update::Route(const Group& group, ChangeSet& changes) {
  changes.StartPart({.table = group.table, .learning_rate = group.learning_rate}, group.ids);
  const size_t dim = group.table->dim();
  const bool sum_duplicates = group.table->rule().sum_duplicates;
  // Where each id's sum is in its shard's part. Sums run in the order of the request.
  absl::flat_hash_map<int64_t, uint32_t> places;
  const auto deal = [&](std::span<const int64_t> ids, std::span<const float> gradients) {
    const float* gradient = gradients.data();
    for (const int64_t id : ids) {
      Change::Part& part = changes.PartFor(id);
      const auto next = static_cast<uint32_t>(part.ids.size());
      const uint32_t place = sum_duplicates ? places.try_emplace(id, next).first->second : next;
      if (place == next) {
        part.ids.push_back(id);
        part.values.insert(part.values.end(), gradient, gradient + dim);
      } else {
        float* sum = &part.values[place * dim];
        for (size_t column = 0; column < dim; ++column) sum[column] += gradient[column];
      }
      gradient += dim;
    }
    return absl::OkStatus();
  };
  for (size_t feature = 0; feature < group.ids.size(); ++feature) {
    if (sum_duplicates) places.reserve(places.size() + group.ids[feature].size());
    RETURN_IF_ERROR(VisitGradients(*group.features[feature], dim, deal));
  }
  return absl::OkStatus();
}

absl::Status Update::Run() const {
  if (groups_.empty()) return absl::OkStatus();
  const StandardArithmetic arithmetic;
  ChangeSet changes(*space_, request_, step_);
  for (const auto& [number, group] : groups_) RETURN_IF_ERROR(Route(group, changes));
  return std::move(changes).Commit();
}

}  // namespace embank
