// The Client's Lookup, LookupAsync, Prefetch and Sample.

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_format.h"
#include "src/client/copied_features.h"
#include "src/client/partitioning.h"
#include "src/client/pipeline.h"
#include "src/client/requests.h"
#include "src/table/encoding.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"

namespace embank {
namespace {

constexpr int kMostLookupAttempts = 64;
constexpr absl::Duration kReplacementPause = absl::Milliseconds(5);

// As requests by these routes name it. Zero if they do not.
uint32_t ShardCountOf(const Routes& routes) { return routes.routes.front().only.shards(); }

absl::Status AnswerMismatchError(const LookupFeature& feature) {
  return absl::FailedPreconditionError(
      TableLabel(feature.table.definition().name()) +
      ": the server's answer does not fit the lookup; upgrade the server");
}

// The lookup of one message's pieces, sent to every server that owns some of their rows.
class RoutedLookup {
 public:
  RoutedLookup(std::span<const LookupFeature> features, std::span<const Piece> pieces,
               std::shared_ptr<const Routes> routes)
      : features_(features), routes_(std::move(routes)) {
    partitioned_.reserve(pieces.size());
    for (const Piece& piece : pieces) {
      const LookupFeature& feature = features[piece.feature];
      partitioned_.push_back(
          PartitionByRoute(*routes_, piece, feature.ids, feature.bags.has_value()));
    }
    asked_ = BusyRoutes(*routes_, partitioned_);
    answers_.resize(asked_.size());
  }

  // Whether it asks all servers of the update, and so can learn that each has its part.
  bool Covers(const SentUpdate& update) const {
    return routes_ == update.routes && std::ranges::includes(asked_, update.asked);
  }

  // After Ask: whether the rows include the update.
  bool Includes(const SentUpdate& update) const {
    for (size_t i = 0; i < asked_.size(); ++i) {
      if (std::ranges::binary_search(update.asked, asked_[i]) && !answers_[i].included())
        return false;
    }
    return true;
  }

  // `including` may be null.
  absl::Status Ask(Connection& connection, KeptUpdates& kept, const SentUpdate* including,
                   bool prefetch) {
    return ParallelFor(asked_.size(), [&](size_t i) {
      const Route& route = routes_->routes[asked_[i]];
      auto request = connection.NewRequest<v1::LookupRequest>();
      if (route.only.shards() > 0) *request.mutable_only() = route.only;
      if (including != nullptr && std::ranges::binary_search(including->asked, asked_[i]))
        *request.mutable_including() = including->writer;
      for (const std::vector<RouteRows>& by_route : partitioned_)
        Put(by_route[asked_[i]], *request.add_features());
      const auto lookup = [&](const v1::Receipt* after) -> absl::Status {
        request.clear_after();
        if (after != nullptr) *request.mutable_after() = *after;
        if (asked_.size() > 1)
          return connection.Lookup(request, answers_[i], {}, route.address).status();
        ASSIGN_OR_RETURN(placed_, connection.Lookup(request, answers_[i], Places(), route.address));
        return absl::OkStatus();
      };
      RETURN_IF_ERROR(prefetch ? connection.Prefetch(request, answers_[i], route.address)
                               : kept.Follow(route.address, lookup));
      if (answers_[i].forwarded()) connection.servers().MarkMapStale();
      return absl::OkStatus();
    });
  }

  // After Ask: adds what the answers say of replacements.
  void NoteReplacements(std::set<uint64_t>& seen) const {
    for (const v1::LookupResponse& answer : answers_) seen.insert(answer.replacements());
  }

  // Copies the answers into the features' buffers.
  absl::Status Deliver() const {
    for (int index = 0; index < std::ssize(partitioned_); ++index) {
      const Piece& piece = partitioned_[index].front().piece;
      const LookupFeature& feature = features_[piece.feature];
      for (size_t i = 0; i < asked_.size(); ++i) {
        if (!Take(partitioned_[index][asked_[i]], answers_[i], index, /*first=*/i == 0)) {
          return AnswerMismatchError(feature);
        }
      }
      if (IsSummed(feature) && feature.encoding != v1::FLOAT32) {
        const std::span<float> sums = RunOf(feature.rows, piece, DimOf(feature.table));
        Widen(feature.encoding, AsNumbers<uint16_t>(EncodeFloats(feature.encoding, sums)), sums);
      }
    }
    return absl::OkStatus();
  }

 private:
  // Whether several servers each have a part of the feature's vectors. Only their sum is rounded.
  bool IsSummed(const LookupFeature& feature) const { return feature.bags && asked_.size() > 1; }

  v1::Encoding EncodingOf(const LookupFeature& feature) const {
    return IsSummed(feature) ? v1::FLOAT32 : feature.encoding;
  }

  // For each piece, the caller's buffer, into which the lane can receive its rows without a copy.
  // Only for a lookup that goes to one server.
  std::vector<std::span<char>> Places() const {
    std::vector<std::span<char>> places(partitioned_.size());
    for (size_t index = 0; index < places.size(); ++index) {
      const Piece& piece = partitioned_[index].front().piece;
      const LookupFeature& feature = features_[piece.feature];
      const std::span<float> run = RunOf(feature.rows, piece, DimOf(feature.table));
      if (feature.encoding == v1::FLOAT32)
        places[index] = {reinterpret_cast<char*>(run.data()), run.size_bytes()};
    }
    return places;
  }

  void Put(const RouteRows& route_rows, v1::LookupRequest::Feature& sent) const {
    const LookupFeature& feature = features_[route_rows.piece.feature];
    *sent.mutable_table() = RefOf(feature.table);
    sent.set_ids(feature.bags
                     ? PutBags(*feature.bags, feature.ids, route_rows.piece, *sent.mutable_bags())
                     : route_rows.Gather(feature.ids));
    sent.set_encoding(EncodingOf(feature));
    sent.mutable_default_value()->Add(feature.default_value.begin(), feature.default_value.end());
    sent.set_report_found(!feature.found.empty());
  }

  bool Take(const RouteRows& route_rows, const v1::LookupResponse& answer, int index,
            bool first) const {
    const LookupFeature& feature = features_[route_rows.piece.feature];
    if (index >= answer.rows_size() || index >= answer.extras_size()) return false;
    const std::string& found = answer.extras(index).found();
    if (found.size() != (feature.found.empty() ? 0 : route_rows.rows())) return false;
    for (size_t i = 0; i < found.size(); ++i) feature.found[route_rows.RowAt(i)] = found[i] != 0;

    if (placed_ && feature.encoding == v1::FLOAT32) return true;
    const size_t dim = DimOf(feature.table);
    const std::span<float> run = RunOf(feature.rows, route_rows.piece, dim);
    const auto decode = [&](std::span<float> rows) {
      return DecodeRows(EncodingOf(feature), answer.rows(index), answer.extras(index), dim, rows);
    };
    if (!route_rows.picked && first) return decode(run);
    std::vector<float> rows(route_rows.rows() * dim);
    if (!decode(rows)) return false;
    if (feature.bags) {
      std::ranges::transform(run, rows, run.begin(), std::plus());
      return true;
    }
    for (size_t i = 0; i < route_rows.rows(); ++i) {
      std::copy_n(&rows[i * dim], dim, &feature.rows[route_rows.RowAt(i) * dim]);
    }
    return true;
  }

  std::span<const LookupFeature> features_;
  std::shared_ptr<const Routes> routes_;
  std::vector<std::vector<RouteRows>> partitioned_;  // By piece and route.
  std::vector<size_t> asked_;
  std::vector<v1::LookupResponse> answers_;  // One for each route that is asked.
  bool placed_ = false;                      // The lane has written to Places().
};

absl::Status CheckOutputs(const LookupFeature& feature, const FeatureSize& size) {
  RETURN_IF_ERROR(CheckLength(feature.table, "the rows", feature.rows.size(), size));
  if (!feature.found.empty() && feature.found.size() != feature.ids.size()) {
    return Invalid(feature.table,
                   absl::StrFormat("`found` has %d places for %d ids; pass one for each, or none",
                                   feature.found.size(), feature.ids.size()));
  }
  if (feature.bags && feature.encoding != v1::FLOAT32 && feature.encoding != v1::BFLOAT16 &&
      feature.encoding != v1::FLOAT16) {
    return Invalid(feature.table,
                   absl::StrFormat("bags cannot have encoding %d; use FLOAT32, BFLOAT16 or FLOAT16",
                                   feature.encoding));
  }
  return absl::OkStatus();
}

// `sent` is the update that the rows have to include, or null.
absl::Status Read(Connection& connection, Pipeline& pipeline,
                  std::shared_ptr<const SentUpdate> sent, std::span<const LookupFeature> features,
                  bool deliver) {
  std::vector<FeatureSize> sizes;
  sizes.reserve(features.size());
  for (const LookupFeature& feature : features) {
    ASSIGN_OR_RETURN(sizes.emplace_back(), SizeOf(feature.table, feature.ids, feature.bags));
    if (deliver) RETURN_IF_ERROR(CheckOutputs(feature, sizes.back()));
  }
  // Returns whether all answers are from between the same two replacements or restores.
  const auto read_once = [&]() -> absl::StatusOr<bool> {
    std::set<uint64_t> seen;
    for (const std::vector<Piece>& pieces : PlanMessages(sizes)) {
      ASSIGN_OR_RETURN(const std::shared_ptr<const Routes> routes, connection.FindRoutes());
      if (sent) {
        RoutedLookup early(features, pieces, routes);
        if (early.Covers(*sent)) {
          RETURN_IF_ERROR(early.Ask(connection, pipeline.kept(), sent.get(), /*prefetch=*/false));
          if (early.Includes(*sent)) {
            early.NoteReplacements(seen);
            RETURN_IF_ERROR(early.Deliver());
            continue;
          }
        }
        pipeline.AwaitEndOf(*std::exchange(sent, nullptr));
      }
      RoutedLookup lookup(features, pieces, routes);
      const absl::Status asked =
          lookup.Ask(connection, pipeline.kept(), nullptr, /*prefetch=*/!deliver);
      if (absl::IsInvalidArgument(asked) && ShardCountOf(*routes) > 0) {
        // A restore may have changed the number of shards.
        ASSIGN_OR_RETURN(const std::shared_ptr<const Routes> fresh, connection.FindRoutes());
        if (ShardCountOf(*fresh) != ShardCountOf(*routes)) return false;
      }
      RETURN_IF_ERROR(asked);
      lookup.NoteReplacements(seen);
      if (deliver) RETURN_IF_ERROR(lookup.Deliver());
    }
    return seen.size() <= 1;
  };
  for (int attempt = 0; attempt < kMostLookupAttempts; ++attempt) {
    ASSIGN_OR_RETURN(const bool is_whole, read_once());
    if (is_whole) return absl::OkStatus();
    Sleep(attempt * kReplacementPause);
  }
  return absl::UnavailableError("tables keep being replaced during the lookup; try again");
}

}  // namespace

absl::Status Client::Lookup(std::span<const LookupFeature> features) const {
  return Read(*connection_, *pipeline_, pipeline_->AwaitFollowable(), features, /*deliver=*/true);
}

absl::StatusOr<BackgroundCall> Client::LookupAsync(std::span<const LookupFeature> features) const {
  CopiedFeatures owner;
  std::vector<LookupFeature> copies = owner.Copy(features);
  return pipeline_->StartLookup([&connection = *connection_, &pipeline = *pipeline_,
                                 owner = std::move(owner),
                                 copies = std::move(copies)](const KeptUpdates::Done& done) {
    done(Read(connection, pipeline, pipeline.sent(), copies, /*deliver=*/true));
  });
}

absl::Status Client::Prefetch(std::span<const LookupFeature> features) const {
  return Read(*connection_, *pipeline_, nullptr, features, /*deliver=*/false);
}

absl::StatusOr<Samples> Client::Sample(const v1::TableInfo& table, int64_t draws, uint64_t seed,
                                       float power) const {
  pipeline_->AwaitDone();
  auto request = About<v1::SampleRequest>(*connection_, RefOf(table));
  request.set_draws(draws);
  request.set_seed(seed);
  request.set_power(power);
  ASSIGN_OR_RETURN(const auto response, Ask<v1::SampleResponse>(*connection_, "Sample", request));
  const std::span<const int64_t> ids = AsNumbers<int64_t>(response.ids());
  const std::span<const float> probabilities = AsNumbers<float>(response.probabilities());
  return Samples{{ids.begin(), ids.end()}, {probabilities.begin(), probabilities.end()}};
}

}  // namespace embank
