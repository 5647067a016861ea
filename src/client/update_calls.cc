// The Client's Update, UpdateAsync and Flush.

#include <map>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/client/copied_features.h"
#include "src/client/joined_features.h"
#include "src/client/partitioning.h"
#include "src/client/pipeline.h"
#include "src/client/requests.h"
#include "src/client/transaction.h"
#include "src/table/encoding.h"
#include "storage/base/bytes.h"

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

// One update of the Client, which may become several messages to several servers.
class Step {
 public:
  Step(Connection& connection, std::optional<int64_t> step, std::span<const float> rates_by_tag)
      : connection_(connection), step_(step), rates_by_tag_(rates_by_tag) {}

  absl::Status Take(std::span<const UpdateFeature> features) {
    ASSIGN_OR_RETURN(Messages messages, PlanUpdate(features));
    if (connection_.is_replica() && messages.empty()) messages.emplace_back();
    if (messages.empty()) return absl::OkStatus();
    return connection_.is_replica() || messages.size() == 1 ? Send(features, messages)
                                                            : SendJoined(features);
  }

  // The same for an update in the background, which follows those that the `pipeline` keeps. If it
  // is one message to one server, this returns once it is applied, and `done` may be called later.
  void TakeInBackground(std::span<const UpdateFeature> features, Pipeline& pipeline,
                        const KeptUpdates::Done& done) {
    pipeline_ = &pipeline;
    const absl::Status status = Take(features);
    if (early_) {
      pipeline.kept().Send(std::move(early_->request), early_->address, done);
    } else {
      done(status);
    }
  }

 private:
  struct EarlyUpdate {
    v1::UpdateRequest request;
    std::string address;
  };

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
    ASSIGN_OR_RETURN(const Messages messages, PlanUpdate(joined));
    return Send(joined, messages);
  }

  // Sends each server its share of these messages. A replica's all go in one call.
  absl::Status Send(std::span<const UpdateFeature> features, const Messages& messages) {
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
    if (connection_.is_replica() || messages.size() > 1) {
      asked.resize(routes->routes.size());
      std::iota(asked.begin(), asked.end(), 0);
    }
    const size_t per_call = connection_.is_replica() ? messages.size() : 1;
    const auto make = [&](size_t call, size_t route) {
      std::vector<v1::UpdateRequest> requests(per_call);
      requests.front() = FirstRequest();
      for (size_t i = 0; i < per_call; ++i) {
        for (const std::vector<RouteRows>& by_route : partitioned[call + i]) {
          const RouteRows& route_rows = by_route[route];
          Put(features[route_rows.piece.feature], route_rows, *requests[i].add_features());
        }
      }
      return requests;
    };
    if (pipeline_ != nullptr && !connection_.is_replica() && messages.size() == 1 &&
        asked.size() == 1) {
      const Route& route = routes->routes[asked.front()];
      early_ = {std::move(make(0, asked.front()).front()), route.address};
      if (route.only.shards() > 0) *early_->request.mutable_only() = route.only;
      return absl::OkStatus();
    }
    if (pipeline_ != nullptr) pipeline_->kept().AwaitDone();
    const auto begin = [&](const v1::Writer& writer) {
      if (pipeline_ != nullptr && !connection_.is_replica() && messages.size() == 1)
        pipeline_->NoteSent({routes, asked, writer});
    };
    return SendUpdate(connection_, *routes, asked, messages.size() / per_call, make, begin);
  }

  v1::UpdateRequest FirstRequest() const {
    auto request = connection_.NewRequest<v1::UpdateRequest>();
    if (step_) request.set_step(*step_);
    request.mutable_learning_rates()->Add(rates_by_tag_.begin(), rates_by_tag_.end());
    return request;
  }

  Connection& connection_;
  const std::optional<int64_t> step_;
  const std::span<const float> rates_by_tag_;
  Pipeline* pipeline_ = nullptr;      // Only in the background.
  std::optional<EarlyUpdate> early_;  // What Send has left for KeptUpdates to send.
};

}  // namespace

absl::Status Client::Update(std::span<const UpdateFeature> features, std::optional<int64_t> step,
                            std::span<const float> rates_by_tag) const {
  RETURN_IF_ERROR(Flush());
  return Step(*connection_, step, rates_by_tag).Take(features);
}

absl::StatusOr<BackgroundCall> Client::UpdateAsync(std::span<const UpdateFeature> features,
                                                   std::optional<int64_t> step,
                                                   std::span<const float> rates_by_tag) const {
  CopiedFeatures owner;
  std::vector<UpdateFeature> copies = owner.Copy(features);
  const std::span<const float> rates = owner.CopyArray(rates_by_tag);
  const size_t bytes = owner.bytes();
  return pipeline_->StartUpdate(
      bytes, [&connection = *connection_, &pipeline = *pipeline_, owner = std::move(owner),
              copies = std::move(copies), step, rates](const KeptUpdates::Done& done) {
        Step(connection, step, rates).TakeInBackground(copies, pipeline, done);
      });
}

absl::Status Client::Flush() const { return pipeline_->Flush(); }

}  // namespace embank
