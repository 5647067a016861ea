#include "src/operations/update.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "src/operations/receipts.h"
#include "src/store/sharing.h"
#include "src/store/step_builder.h"
#include "src/table/encoding.h"
#include "src/table/exact_math.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kDefaultPatience = absl::Seconds(60);
constexpr size_t kVectorsAhead = 8;

// A feature's gradient vectors as float32. 16-bit vectors are converted one at a time, so that no
// float32 copy of the whole message is needed.
class Vectors {
 public:
  Vectors(const v1::UpdateRequest::Feature& feature, size_t dim)
      : feature_(feature), dim_(dim), wide_(feature.encoding() == v1::FLOAT32 ? 0 : dim) {}

  // Valid until the next call.
  std::span<const float> At(size_t index) {
    if (wide_.empty()) return AsNumbers<float>(feature_.gradients()).subspan(index * dim_, dim_);
    Widen(feature_.encoding(),
          AsNumbers<uint16_t>(feature_.gradients()).subspan(index * dim_, dim_), wide_);
    return wide_;
  }

  // The message may have been received on another core, and so not be in this core's cache.
  [[gnu::always_inline]] void Prefetch(size_t index) const {
    const size_t bytes = dim_ * (wide_.empty() ? sizeof(float) : sizeof(uint16_t));
    for (size_t at = 0; at < std::min<size_t>(bytes, 256); at += 64)
      __builtin_prefetch(&feature_.gradients()[index * bytes + at]);
  }

 private:
  const v1::UpdateRequest::Feature& feature_;
  size_t dim_;
  std::vector<float> wide_;
};

// `count` is the number of bags if the feature has bags, and otherwise the number of ids.
absl::Status CheckGradients(const Table& table, const v1::UpdateRequest::Feature& feature,
                            size_t count) {
  const v1::Encoding encoding = feature.encoding();
  RETURN_IF_ERROR(CheckGradientEncoding(table, encoding));
  const std::span<const int64_t> ids = AsNumbers<int64_t>(feature.ids());
  if (encoding == v1::FLOAT32 && !feature.has_bags())
    return table.CheckValues("the gradients", ids, feature.gradients());
  const size_t values = count * table.dim();
  if (feature.gradients().size() !=
      values * (encoding == v1::FLOAT32 ? sizeof(float) : sizeof(uint16_t))) {
    return table.Invalid(absl::StrFormat(
        "the gradients take %d bytes for %d %s, but the table has dim %d; send %d %s values",
        feature.gradients().size(), count, feature.has_bags() ? "bags" : "ids", table.dim(), values,
        v1::Encoding_Name(encoding)));
  }
  Vectors vectors(feature, table.dim());
  for (size_t i = 0; i < count; ++i) {
    const std::span<const float> vector = vectors.At(i);
    const std::optional<size_t> column = FindNonFinite(vector);
    if (!column) continue;
    if (!feature.has_bags())
      return table.CheckValues("the gradients", ids.subspan(i, 1), AsBytes(vector));
    return table.Invalid(absl::StrFormat(
        "the gradients hold %g for bag %d, column %d; send only finite values, not NaN or infinity",
        vector[*column], i, *column));
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplicaInfo> ReplicaInfoOf(const v1::RoundRequest& request) {
  const v1::Replica& replica = request.replica();
  if (replica.count() > kMaxReplicas || replica.index() < 0 || replica.index() >= replica.count()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the caller is replica %d of %d; have 1 to %d replicas, and number them from 0",
        replica.index(), replica.count(), kMaxReplicas));
  }
  if (replica.reduction() != v1::Replica::SUM && replica.reduction() != v1::Replica::MEAN) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the reduction is %d; use SUM or MEAN", replica.reduction()));
  }
  if (replica.has_patience_seconds() && !(replica.patience_seconds() > 0)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("patience_seconds is %g; use more than zero", replica.patience_seconds()));
  }
  if (replica.job().size() > kMaxJobNameBytes) {
    return absl::InvalidArgumentError(absl::StrFormat("the job's name has %d bytes; keep it to %d",
                                                      replica.job().size(), kMaxJobNameBytes));
  }
  const v1::UpdateRequest& update = request.update();
  if (!update.has_step() || update.step() < 0 || update.writer().number() == 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the update of replica %d lacks a %s; give one with every synchronous update",
        replica.index(), update.writer().number() == 0 ? "writer" : "step of zero or more"));
  }
  return ReplicaInfo{
      replica.index(),
      replica.count(),
      replica.reduction() == v1::Replica::MEAN,
      replica.has_patience_seconds() ? absl::Seconds(replica.patience_seconds()) : kDefaultPatience,
      nullptr,
      replica.job(),
      replica.process()};
}

}  // namespace

absl::StatusOr<Update> Update::Plan(const Store& store, const v1::UpdateRequest& request) {
  Update update;
  if (request.has_after()) {
    ASSIGN_OR_RETURN(update.earlier_journal_, JournalOf(store, request.after()));
    update.earlier_position_ = request.after().position();
  }
  if (request.features().empty() && !request.has_transaction()) return update;
  RETURN_IF_ERROR(update.Begin(store, request));
  // A commit writes nothing, and so works on a full disk.
  if (update.coordinator_->is_commit()) return update;
  RETURN_IF_ERROR(update.AddFeatures(request));
  RETURN_IF_ERROR(store.CheckWritable(update.memory_bytes_));
  return update;
}

absl::StatusOr<Update> Update::PlanRound(const Store& store,
                                         const std::deque<v1::RoundRequest>& messages,
                                         std::function<bool()> abandoned) {
  Update update;
  ASSIGN_OR_RETURN(ReplicaInfo replica_info, ReplicaInfoOf(messages.front()));
  replica_info.abandoned = std::move(abandoned);
  RETURN_IF_ERROR(update.Begin(store, messages.front().update(), std::move(replica_info)));
  for (const v1::RoundRequest& message : messages)
    RETURN_IF_ERROR(update.AddFeatures(message.update()));
  RETURN_IF_ERROR(store.CheckWritable(update.memory_bytes_));
  return update;
}

absl::Status Update::Begin(const Store& store, const v1::UpdateRequest& request,
                           std::optional<ReplicaInfo> replica_info) {
  if (request.features().empty()) {
    ASSIGN_OR_RETURN(space_, store.Find(request.namespace_(), request.generation()));
    if (!space_) {
      return absl::NotFoundError(absl::StrFormat("there is no namespace '%s'; create a table first",
                                                 NamespaceOrDefault(request.namespace_())));
    }
  } else {
    ASSIGN_OR_RETURN(space_, store.Find(request, request.features(0).table()));
  }
  ASSIGN_OR_RETURN(Coordinator coordinator,
                   Coordinator::For(store, *space_, request, std::move(replica_info)));
  coordinator_ = std::make_shared<const Coordinator>(std::move(coordinator));
  memory_bytes_ = coordinator_->memory_bytes();
  if (request.has_step()) step_ = request.step();
  rates_by_tag_ = {request.learning_rates().data(),
                   static_cast<size_t>(request.learning_rates_size())};
  return absl::OkStatus();
}

absl::Status Update::AddFeatures(const v1::UpdateRequest& request) {
  RETURN_IF_ERROR(CheckFeatureCount(request.features_size()));
  const std::shared_ptr<const TableSet> tables = space_->tables();
  const size_t ids_before = ids_;
  uint64_t pooled_bytes = 0;
  for (const v1::UpdateRequest::Feature& feature : request.features()) {
    ASSIGN_OR_RETURN(const auto entry, tables->Resolve(feature.table()));
    const Table& table = *entry->table;
    RETURN_IF_ERROR(table.CheckStep(step_));
    RETURN_IF_ERROR(Add(entry->table, feature));
    if (feature.has_bags())
      pooled_bytes += feature.ids().size() / sizeof(int64_t) * table.dim() * sizeof(float);
    if (pooled_bytes > kMaxPooledBytes) {
      return table.Invalid(
          absl::StrFormat("the ids in the message's bags have %s of weights, and the limit is %s; "
                          "send each id's gradient instead",
                          HumanBytes(pooled_bytes), HumanBytes(kMaxPooledBytes)));
    }
  }
  return CheckIdCount(ids_ - ids_before);
}

absl::Status Update::Add(const std::shared_ptr<const Table>& table,
                         const v1::UpdateRequest::Feature& message) {
  Feature feature{&message};
  if (message.has_bags()) {
    if (!message.counts().empty())
      return table->Invalid("the feature has both bags and counts; give one");
    ASSIGN_OR_RETURN(const Bags bags, Bags::Check(*table, message.bags(), message.ids()));
    feature.bags = bags;
    feature.ids = bags.ids();
  } else {
    ASSIGN_OR_RETURN(feature.ids, table->CheckIds(message.ids()));
    ASSIGN_OR_RETURN(feature.counts, table->CheckCounts(message.counts(), feature.ids.size()));
  }
  const size_t ids = feature.ids.size();
  const size_t vectors = feature.bags ? feature.bags->size() : ids;
  RETURN_IF_ERROR(CheckGradients(*table, message, vectors));
  const auto own =
      message.has_learning_rate() ? std::optional(message.learning_rate()) : std::nullopt;
  ASSIGN_OR_RETURN(const float rate, table->RateOf(own, rates_by_tag_));
  Group& group = groups_.try_emplace(table->number(), table, rate).first->second;
  RETURN_IF_ERROR(table->CheckRate(rate, group.learning_rate));
  group.features.push_back(features_.size());
  features_.push_back(feature);
  ids_ += ids;
  // A vector is in the message, and in each shard that has an id for it.
  const size_t copies = vectors + std::min(ids, vectors * space_->shard_count());
  memory_bytes_ += 2 * ids * sizeof(int64_t) + copies * table->dim() * sizeof(float) +
                   WorkingBytes(*space_, *table, ids);
  return absl::OkStatus();
}

std::vector<Update::Partitioned> Update::PartitionByShard() const {
  std::vector<Partitioned> all(features_.size());
  const auto partition = [&](size_t index) {
    const Feature& feature = features_[index];
    Partitioned& partitioned = all[index];
    if (feature.bags) {
      const StandardArithmetic arithmetic;
      partitioned.ids.reserve(feature.ids.size());
      partitioned.shares.reserve(feature.ids.size());
      feature.bags->ForEach([&](size_t bag, int64_t id, float share) {
        partitioned.ids.push_back(id);
        partitioned.shares.emplace_back(bag, share);
      });
    }
    partitioned.order =
        ShardOrder(feature.bags ? partitioned.ids : feature.ids, space_->shard_count());
    return absl::OkStatus();
  };
  ShareWork(all.size(), ids_, partition).IgnoreError();
  return all;
}

std::optional<size_t> Update::IdsFor(uint32_t shard, const Group& group,
                                     std::span<const Partitioned> partitioned) const {
  const std::vector<bool>& chosen = coordinator_->shards();
  if (!chosen[shard]) return std::nullopt;
  const auto count = [&](uint32_t one) {
    size_t ids = 0;
    for (const size_t index : group.features) ids += partitioned[index].order.of(one).size();
    return chosen[one] ? ids : 0;
  };
  // An update without ids still advances the table's step, so the first shard gets an empty part.
  // In a round every shard gets a part, so that each can compare the replicas' learning rates.
  if (const size_t ids = count(shard); ids > 0 || coordinator_->is_round()) return ids;
  if (step_ && std::find(chosen.begin(), chosen.end(), true) == chosen.begin() + shard &&
      std::ranges::none_of(space_->all_shards(), count)) {
    return 0;
  }
  return std::nullopt;
}

std::vector<Change::Part> Update::PartsFor(uint32_t shard,
                                           std::span<const Partitioned> partitioned) const {
  const StandardArithmetic arithmetic;
  std::vector<Change::Part> parts;
  for (const auto& [number, group] : groups_) {
    const std::optional<size_t> ids = IdsFor(shard, group, partitioned);
    if (!ids) continue;
    const bool pooled = std::ranges::any_of(
        group.features, [&](size_t index) { return features_[index].bags.has_value(); });
    v1::Encoding encoding = features_[group.features.front()].message->encoding();
    for (const size_t index : group.features) {
      if (features_[index].message->encoding() != encoding) encoding = v1::FLOAT32;
    }
    // A sum of narrow gradients is not narrow, so the summing is left to the shard.
    StepBuilder builder({.table = group.table,
                         .learning_rate = group.learning_rate,
                         .encoding = static_cast<uint8_t>(encoding)},
                        pooled || encoding != v1::FLOAT32, *ids);
    for (const size_t index : group.features)
      AddToBuilder(shard, features_[index], partitioned[index], group.table->dim(), builder);
    parts.push_back(std::move(builder).Finish());
  }
  return parts;
}

void Update::AddToBuilder(uint32_t shard, const Feature& feature, const Partitioned& partitioned,
                          size_t dim, StepBuilder& builder) {
  Vectors vectors(*feature.message, dim);
  const std::span<const uint32_t> places = partitioned.order.of(shard);
  if (!feature.bags) {
    for (size_t i = 0; i < places.size(); ++i) {
      if (i + kVectorsAhead < places.size()) vectors.Prefetch(places[i + kVectorsAhead]);
      builder.Add(feature.ids[places[i]], vectors.At(places[i]).data(),
                  feature.counts.empty() ? 1 : feature.counts[places[i]]);
    }
    return;
  }
  std::optional<uint32_t> last_bag;
  for (uint32_t vector = 0; const uint32_t place : places) {
    const auto [bag, share] = partitioned.shares[place];
    if (std::exchange(last_bag, bag) != bag) vector = builder.AddVector(vectors.At(bag).data());
    builder.AddTerm(partitioned.ids[place], vector, share, 1);
  }
}

absl::StatusOr<v1::UpdateResponse> Update::Run() const {
  v1::UpdateResponse response;
  if (coordinator_) {
    ASSIGN_OR_RETURN(response, Coordinate());
  }
  if (earlier_journal_ && !response.has_receipt())
    RETURN_IF_ERROR(AwaitPosition(*earlier_journal_, earlier_position_));
  return response;
}

absl::StatusOr<v1::UpdateResponse> Update::Coordinate() const {
  const std::vector<Partitioned> partitioned = PartitionByShard();
  std::vector<uint32_t> touched;
  std::vector<size_t> ids(space_->shard_count());
  for (const uint32_t shard : space_->all_shards()) {
    for (const auto& [number, group] : groups_) {
      const std::optional<size_t> some = IdsFor(shard, group, partitioned);
      ids[shard] += some.value_or(0);
      if (some && (touched.empty() || touched.back() != shard)) touched.push_back(shard);
    }
  }
  return coordinator_->Run(touched, [&](std::optional<RequestId> request) {
    ChangeSet changes(*space_, request, step_);
    for (const uint32_t shard : touched)
      changes.DeferParts(shard, ids[shard], [&, shard] { return PartsFor(shard, partitioned); });
    return changes;
  });
}

}  // namespace embank
