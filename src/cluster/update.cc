#include "src/cluster/update.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "src/cluster/routing.h"
#include "src/table/exact_math.h"
#include "storage/status.h"

namespace embank {

absl::StatusOr<Update> Update::Plan(const Store& store, const v1::UpdateRequest& request) {
  Update update;
  if (request.features().empty()) return update;
  RETURN_IF_ERROR(CheckFeatureCount(request.features_size()));
  ASSIGN_OR_RETURN(update.space_, store.Find(request, request.features(0).table()));
  const std::shared_ptr<const TableSet> tables = update.space_->tables();
  for (const v1::UpdateRequest::Feature& feature : request.features()) {
    ASSIGN_OR_RETURN(const auto entry, tables->Resolve(feature.table()));
    if (request.step() < 0) {
      return entry->table->Invalid(
          absl::StrFormat("step is %d; use zero or more, or leave it out", request.step()));
    }
    RETURN_IF_ERROR(update.Add(entry->table, feature));
  }
  RETURN_IF_ERROR(CheckIdCount(update.ids_));
  if (request.has_step()) update.step_ = request.step();
  ASSIGN_OR_RETURN(update.request_, store.CheckWriter(request.writer()));
  RETURN_IF_ERROR(store.CheckWritable(update.memory_bytes_));
  return update;
}

absl::Status Update::Add(const std::shared_ptr<const Table>& table,
                         const v1::UpdateRequest::Feature& feature) {
  ASSIGN_OR_RETURN(const auto ids, table->CheckIds(feature.ids()));
  RETURN_IF_ERROR(table->CheckValues("the gradients", ids, feature.gradients()));
  const float rate =
      feature.has_learning_rate() ? feature.learning_rate() : table->rule().learning_rate;
  Group& group = groups_.try_emplace(table->number(), table, rate).first->second;
  RETURN_IF_ERROR(table->CheckRate(rate, group.learning_rate));
  group.ids.push_back(ids);
  group.gradients.push_back(AsNumbers<float>(feature.gradients()).data());
  ids_ += ids.size();
  memory_bytes_ += 2 * (feature.ids().size() + feature.gradients().size()) +
                   WorkingBytes(*space_, *table, ids.size());
  return absl::OkStatus();
}

void Update::Route(const Group& group, ChangeSet& changes) {
  changes.StartPart({.table = group.table, .learning_rate = group.learning_rate}, group.ids);
  const size_t dim = group.table->dim();
  const bool sum_duplicates = group.table->rule().sum_duplicates;
  // Where each id's sum is in its shard's part. Sums run in the order of the request.
  absl::flat_hash_map<int64_t, uint32_t> places;
  for (size_t feature = 0; feature < group.ids.size(); ++feature) {
    if (sum_duplicates) places.reserve(places.size() + group.ids[feature].size());
    const float* gradient = group.gradients[feature];
    for (const int64_t id : group.ids[feature]) {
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
  }
}

absl::Status Update::Run() const {
  if (groups_.empty()) return absl::OkStatus();
  const StandardArithmetic arithmetic;
  ChangeSet changes(*space_, request_, step_);
  for (const auto& [number, group] : groups_) Route(group, changes);
  return std::move(changes).Commit();
}

}  // namespace embank
