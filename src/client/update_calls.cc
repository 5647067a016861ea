// The Client's Update.

#include <atomic>
#include <map>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/client/joined_features.h"
#include "src/client/partitioning.h"
#include "src/client/requests.h"
#include "src/table/encoding.h"
#include "src/table/partly_applied.h"
#include "storage/base/bytes.h"
#include "storage/base/executor.h"

namespace embank {
namespace {

using Messages = std::vector<std::vector<Piece>>;

absl::StatusOr<Messages> PlanUpdate(std::span<const UpdateFeature> features) {
  std::vector<FeatureSize> sizes;
  sizes.reserve(features.size());
  for (const UpdateFeature& feature : features) {
    ASSIGN_OR_RETURN(FeatureSize size, SizeOf(feature.table, feature.ids, feature.bags));
    RETURN_IF_ERROR(CheckLength(feature.table, "the gradients", feature.gradients.size(), size));
    if (!feature.counts.empty()) {
      if (feature.bags || feature.counts.size() != feature.ids.size()) {
        return Invalid(feature.table,
                       absl::StrFormat("there are %d counts for %d ids; pass one for each, and "
                                       "none with bags",
                                       feature.counts.size(), feature.ids.size()));
      }
      size.bytes_per_row += sizeof(uint32_t);
    }
    sizes.push_back(size);
  }
  return PlanMessages(sizes);
}

void Put(const UpdateFeature& feature, const RouteRows& route_rows,
         v1::UpdateRequest::Feature& sent) {
  *sent.mutable_table() = RefOf(feature.table);
  sent.set_ids(feature.bags
                   ? PutBags(*feature.bags, feature.ids, route_rows.piece, *sent.mutable_bags())
                   : route_rows.Gather(feature.ids));
  sent.set_encoding(feature.encoding);
  sent.set_gradients(route_rows.Gather(feature.gradients, DimOf(feature.table)));
  if (feature.encoding != v1::FLOAT32) {
    sent.set_gradients(EncodeFloats(feature.encoding, AsNumbers<float>(sent.gradients())));
  }
  if (!feature.counts.empty()) sent.set_counts(route_rows.Gather(feature.counts));
  if (feature.learning_rate) sent.set_learning_rate(*feature.learning_rate);
}

// One call of Client::Update, which may become several messages to several servers.
class Step {
 public:
  Step(Connection& connection, std::optional<int64_t> step, std::span<const float> rates_by_tag)
      : connection_(connection), step_(step), rates_by_tag_(rates_by_tag) {}

  absl::Status Take(std::span<const UpdateFeature> features) {
    ASSIGN_OR_RETURN(Messages messages, PlanUpdate(features));
    if (connection_.is_replica() && messages.empty()) messages.emplace_back();
    const absl::Status status = connection_.is_replica() || messages.size() == 1
                                    ? Send(features, messages)
                                    : SendJoined(features);
    return reached_shards_ ? NotePartlyApplied(status) : status;
  }

 private:
  absl::Status SendJoined(std::span<const UpdateFeature> features) {
    std::map<uint64_t, JoinedFeatures> by_table;
    for (const UpdateFeature& feature : features) {
      if (!by_table.contains(feature.table.uid())) {
        // Asking again finds a dropped table, or a changed optimizer, before anything is sent.
        const auto request = About<v1::DescribeTableRequest>(connection_, RefOf(feature.table));
        ASSIGN_OR_RETURN(auto current, Ask<v1::TableInfo>(connection_, "DescribeTable", request));
        ASSIGN_OR_RETURN(auto checker, CheckerFor(current));
        by_table.try_emplace(feature.table.uid(), std::move(current), std::move(checker),
                             feature.learning_rate);
      }
      RETURN_IF_ERROR(by_table.at(feature.table.uid()).Add(feature, step_, rates_by_tag_));
    }
    std::vector<UpdateFeature> joined;
    joined.reserve(by_table.size());
    for (auto& [uid, table] : by_table) table.Finish(joined);
    checked_ = true;
    ASSIGN_OR_RETURN(const Messages messages, PlanUpdate(joined));
    for (const std::vector<Piece>& pieces : messages) RETURN_IF_ERROR(Send(joined, {&pieces, 1}));
    return absl::OkStatus();
  }

  // Sends each server its share of these messages. Only a replica has several.
  absl::Status Send(std::span<const UpdateFeature> features,
                    std::span<const std::vector<Piece>> messages) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Routes> routes, connection_.FindRoutes());
    std::vector<std::vector<std::vector<RouteRows>>> partitioned(
        messages.size());  // By piece and route.
    for (size_t i = 0; i < messages.size(); ++i) {
      partitioned[i].reserve(messages[i].size());
      for (const Piece& piece : messages[i]) {
        const UpdateFeature& feature = features[piece.feature];
        partitioned[i].push_back(
            PartitionByRoute(*routes, piece, feature.ids, feature.bags.has_value()));
      }
    }
    std::vector<size_t> asked = BusyRoutes(*routes, partitioned.front());
    if (connection_.is_replica()) {  // Every replica takes every round to every shard.
      asked.resize(routes->routes.size());
      std::iota(asked.begin(), asked.end(), 0);
    }
    if (asked.size() > 1 && !checked_) RETURN_IF_ERROR(CheckPartitionedRows(features));
    return ParallelFor(asked.size(), [&](size_t part) {
      const Route& route = routes->routes[asked[part]];
      std::vector<v1::UpdateRequest> requests(messages.size());
      requests.front() = FirstRequest(route);
      for (size_t i = 0; i < messages.size(); ++i) {
        for (const std::vector<RouteRows>& by_route : partitioned[i]) {
          const RouteRows& route_rows = by_route[asked[part]];
          Put(features[route_rows.piece.feature], route_rows, *requests[i].add_features());
        }
      }
      absl::Status status = connection_.Update(std::move(requests), route.address);
      if (status.ok() || IsPartlyApplied(status)) reached_shards_ = true;
      return status;
    });
  }

  // Each server sees only its own rows, so one could apply its part while another refuses a bad
  // row. The rest of an update, bags included, goes to every server, so all refuse it or none.
  static absl::Status CheckPartitionedRows(std::span<const UpdateFeature> features) {
    for (const UpdateFeature& feature : features) {
      if (feature.bags) continue;
      ASSIGN_OR_RETURN(const auto checker, CheckerFor(feature.table));
      RETURN_IF_ERROR(CheckRows(*checker, feature));
    }
    return absl::OkStatus();
  }

  v1::UpdateRequest FirstRequest(const Route& route) const {
    auto request = connection_.NewRequest<v1::UpdateRequest>();
    if (step_) request.set_step(*step_);
    request.mutable_learning_rates()->Add(rates_by_tag_.begin(), rates_by_tag_.end());
    if (route.only.shards() > 0) *request.mutable_only() = route.only;
    return request;
  }

  Connection& connection_;
  const std::optional<int64_t> step_;
  const std::span<const float> rates_by_tag_;
  bool checked_ = false;
  std::atomic<bool> reached_shards_ = false;  // Some server may have applied a part.
};

}  // namespace

absl::Status Client::Update(std::span<const UpdateFeature> features, std::optional<int64_t> step,
                            std::span<const float> rates_by_tag) const {
  return Step(*connection_, step, rates_by_tag).Take(features);
}

}  // namespace embank
