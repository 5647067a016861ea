#include "src/client/client.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "src/client/batching.h"
#include "src/client/connection.h"
#include "src/table/encoding.h"
#include "src/table/table.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank {
namespace {

size_t DimOf(const v1::TableInfo& table) { return table.definition().dim(); }

size_t BytesPerRow(size_t floats) { return sizeof(int64_t) + floats * sizeof(float); }

v1::TableRef RefOf(const v1::TableInfo& table) {
  v1::TableRef ref;
  ref.set_table_name(table.definition().name());
  ref.set_uid(table.uid());
  return ref;
}

// A request that names one table.
template <typename Request>
Request About(const Connection& connection, const v1::TableRef& table) {
  auto request = connection.NewRequest<Request>();
  *request.mutable_table() = table;
  return request;
}

template <typename Response, typename Request>
absl::StatusOr<Response> Ask(Connection& connection, const std::string& method,
                             const Request& request) {
  Response response;
  RETURN_IF_ERROR(connection.Call(method, request, response));
  if constexpr (requires { response.generation(); }) {
    connection.NoteGeneration(request.generation(), response.generation());
  }
  return response;
}

template <typename T>
std::span<T> RunOf(std::span<T> values, const Piece& piece, size_t per_row = 1) {
  return values.subspan(piece.first_row * per_row, piece.rows * per_row);
}

template <typename T>
std::string BytesOf(std::span<const T> values, const Piece& piece, size_t per_row = 1) {
  return std::string(AsBytes(RunOf(values, piece, per_row)));
}

absl::Status CheckLength(const v1::TableInfo& table, absl::string_view what, size_t floats,
                         size_t ids) {
  if (floats == ids * DimOf(table)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s: %s hold %d values for %d ids, but the table has dim %d; pass %d values",
      TableLabel(table.definition().name()), what, floats, ids, DimOf(table), ids * DimOf(table)));
}

// The server's own checks, for a call whose first message must not land if a later one is invalid.
absl::StatusOr<std::shared_ptr<const Table>> CheckerFor(const v1::TableInfo& table) {
  v1::TableDefinition definition = table.definition();
  return Table::Make(0, definition);
}

absl::Status LookUp(Connection& connection, std::span<const LookupFeature> features,
                    std::span<const Piece> pieces) {
  auto request = connection.NewRequest<v1::LookupRequest>();
  for (const Piece& piece : pieces) {
    const LookupFeature& feature = features[piece.feature];
    v1::LookupRequest::Feature& sent = *request.add_features();
    *sent.mutable_table() = RefOf(feature.table);
    sent.set_ids(BytesOf(feature.ids, piece));
    sent.set_encoding(feature.encoding);
    sent.mutable_default_value()->Add(feature.default_value.begin(), feature.default_value.end());
    sent.set_report_found(!feature.found.empty());
  }
  ASSIGN_OR_RETURN(const auto response, Ask<v1::LookupResponse>(connection, "Lookup", request));
  for (int i = 0; std::cmp_less(i, pieces.size()); ++i) {
    const LookupFeature& feature = features[pieces[i].feature];
    const size_t dim = DimOf(feature.table);
    const std::span<bool> found =
        feature.found.empty() ? feature.found : RunOf(feature.found, pieces[i]);
    if (i >= response.rows_size() || i >= response.extras_size() ||
        response.extras(i).found().size() != found.size() ||
        !DecodeRows(feature.encoding, response.rows(i), response.extras(i), dim,
                    RunOf(feature.rows, pieces[i], dim))) {
      return absl::FailedPreconditionError(
          TableLabel(feature.table.definition().name()) +
          ": the server's answer does not fit the lookup; upgrade the server");
    }
    std::ranges::transform(response.extras(i).found(), found.begin(),
                           [](char stored) { return stored != 0; });
  }
  return absl::OkStatus();
}

absl::Status SendUpdate(Connection& connection, std::span<const UpdateFeature> features,
                        std::span<const Piece> pieces, std::optional<int64_t> step) {
  auto request = connection.NewRequest<v1::UpdateRequest>();
  if (step) request.set_step(*step);
  for (const Piece& piece : pieces) {
    const UpdateFeature& feature = features[piece.feature];
    v1::UpdateRequest::Feature& sent = *request.add_features();
    *sent.mutable_table() = RefOf(feature.table);
    sent.set_ids(BytesOf(feature.ids, piece));
    sent.set_encoding(feature.encoding);
    sent.set_gradients(
        EncodeFloats(feature.encoding, RunOf(feature.gradients, piece, DimOf(feature.table))));
    if (feature.learning_rate) sent.set_learning_rate(*feature.learning_rate);
  }
  return connection.Update(request);
}

std::vector<std::vector<Piece>> PlanUpdate(std::span<const UpdateFeature> features) {
  std::vector<FeatureSize> sizes;
  for (const UpdateFeature& feature : features) {
    sizes.push_back({feature.ids.size(), BytesPerRow(DimOf(feature.table))});
  }
  return PlanMessages(sizes);
}

// One table's features joined, with the duplicates summed as the server would, so that cutting
// them anywhere leaves one step for each id.
class JoinedFeatures {
 public:
  JoinedFeatures(v1::TableInfo table, std::optional<float> learning_rate)
      : table_(std::move(table)), learning_rate_(learning_rate) {}

  absl::Status Add(UpdateFeature feature, std::optional<int64_t> step) {
    ASSIGN_OR_RETURN(const auto checker, CheckerFor(table_));
    RETURN_IF_ERROR(checker->CheckStep(step));
    RETURN_IF_ERROR(checker->CheckRange(feature.ids));
    RETURN_IF_ERROR(CheckGradientEncoding(*checker, feature.encoding));
    std::vector<float> rounded;
    if (feature.encoding != v1::FLOAT32) {
      rounded.resize(feature.gradients.size());
      Widen(feature.encoding,
            AsNumbers<uint16_t>(EncodeFloats(feature.encoding, feature.gradients)), rounded);
      feature.gradients = rounded;
    }
    encoding_ = ids_.empty() || encoding_ == feature.encoding ? feature.encoding : v1::FLOAT32;
    RETURN_IF_ERROR(checker->CheckValues("the gradients", feature.ids, AsBytes(feature.gradients)));
    ASSIGN_OR_RETURN(const float rate, checker->RateOf(feature.learning_rate));
    ASSIGN_OR_RETURN(const float first_rate, checker->RateOf(learning_rate_));
    RETURN_IF_ERROR(checker->CheckRate(rate, first_rate));
    const size_t dim = checker->dim();
    for (size_t i = 0; i < feature.ids.size(); ++i) {
      const std::span<const float> gradient = feature.gradients.subspan(i * dim, dim);
      const size_t place = checker->rule().sum_duplicates
                               ? places_.try_emplace(feature.ids[i], ids_.size()).first->second
                               : ids_.size();
      if (place == ids_.size()) {
        ids_.push_back(feature.ids[i]);
        gradients_.insert(gradients_.end(), gradient.begin(), gradient.end());
      } else {
        for (size_t k = 0; k < dim; ++k) gradients_[place * dim + k] += gradient[k];
        encoding_ = v1::FLOAT32;
      }
    }
    return absl::OkStatus();
  }

  UpdateFeature Finish() {
    constexpr float kLargest = std::numeric_limits<float>::max();
    for (float& sum : gradients_) sum = std::clamp(sum, -kLargest, kLargest);
    return {table_, ids_, gradients_, learning_rate_, encoding_};
  }

 private:
  v1::TableInfo table_;
  std::optional<float> learning_rate_;
  v1::Encoding encoding_ = v1::FLOAT32;  // One that holds all of the gradients exactly.
  absl::flat_hash_map<int64_t, size_t> places_;
  std::vector<int64_t> ids_;
  std::vector<float> gradients_;
};

absl::Status SendLargeUpdate(Connection& connection, std::span<const UpdateFeature> features,
                             std::optional<int64_t> step) {
  std::map<uint64_t, JoinedFeatures> by_table;
  for (const UpdateFeature& feature : features) {
    if (!by_table.contains(feature.table.uid())) {
      // Asking again finds a dropped table, or a changed optimizer, before anything is sent.
      ASSIGN_OR_RETURN(auto current, Ask<v1::TableInfo>(connection, "DescribeTable",
                                                        About<v1::DescribeTableRequest>(
                                                            connection, RefOf(feature.table))));
      by_table.try_emplace(feature.table.uid(), std::move(current), feature.learning_rate);
    }
    RETURN_IF_ERROR(by_table.at(feature.table.uid()).Add(feature, step));
  }
  std::vector<UpdateFeature> joined;
  joined.reserve(by_table.size());
  for (auto& [uid, table] : by_table) joined.push_back(table.Finish());
  bool landed = false;
  for (const std::vector<Piece>& pieces : PlanUpdate(joined)) {
    const absl::Status sent = SendUpdate(connection, joined, pieces, step);
    RETURN_IF_ERROR(landed ? InDoubt(sent) : sent);
    landed = true;
  }
  return absl::OkStatus();
}

absl::Status CheckLoad(const v1::TableInfo& table, const Table& checker, const RowsView& rows,
                       const std::optional<v1::Partition>& partition) {
  std::span<const int64_t> ids = rows.ids;
  std::vector<int64_t> partition_ids;
  if (partition) {
    if (!ids.empty()) return checker.Invalid("the load has both a partition and ids; give one");
    ASSIGN_OR_RETURN(const Partition part, checker.PartitionOf(*partition));
    RETURN_IF_ERROR(CheckLength(table, "the parameters", rows.parameters.size(), part.rows));
    for (int64_t row = 0; row < part.rows; ++row) partition_ids.push_back(part.IdAt(row));
    ids = partition_ids;
  }
  RETURN_IF_ERROR(checker.CheckRange(ids));
  RETURN_IF_ERROR(checker.CheckValues("the parameters", ids, AsBytes(rows.parameters)));
  for (const auto& [name, values] : rows.slots) {
    RETURN_IF_ERROR(checker.CheckSlot(name, ids, AsBytes(values)).status());
  }
  return absl::OkStatus();
}

absl::Status RetrieveRows(Connection& connection, const v1::RetrieveRequest& request,
                          Client::Visitor visit) {
  return connection.Retrieve(request, [&](const v1::Rows& rows) {
    RowsView view{AsNumbers<int64_t>(rows.ids()), AsNumbers<float>(rows.parameters())};
    for (const auto& [name, bytes] : rows.slots()) view.slots[name] = AsNumbers<float>(bytes);
    return visit(view);
  });
}

}  // namespace

Client Client::Connect(const std::string& address, ClientOptions options) {
  return Client(Connection::Open(address, std::move(options.namespace_name), options.timeout));
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus() const {
  return Ask<v1::GetStatusResponse>(*connection_, "GetStatus", v1::GetStatusRequest());
}

absl::StatusOr<v1::HealResponse> Client::Heal(uint64_t ticket) const {
  v1::HealRequest request;
  request.set_ticket(ticket);
  v1::HealResponse response;
  RETURN_IF_ERROR(connection_->Call("Heal", request, response));
  return response;
}

absl::StatusOr<v1::ListNamespacesResponse> Client::ListNamespaces() const {
  return Ask<v1::ListNamespacesResponse>(*connection_, "ListNamespaces",
                                         v1::ListNamespacesRequest());
}

absl::Status Client::DropNamespace(const std::string& name) const {
  v1::DropNamespaceRequest request;
  request.set_namespace_(name);
  ASSIGN_OR_RETURN(const v1::ListNamespacesResponse existing, ListNamespaces());
  for (const auto& space : existing.namespaces()) {
    if (space.name() == name) request.set_uid(space.uid());
  }
  v1::DropNamespaceResponse response;
  return connection_->CallDrop("DropNamespace", request, response);
}

absl::StatusOr<v1::TableInfo> Client::CreateTable(const v1::TableDefinition& definition) const {
  auto request = connection_->NewRequest<v1::CreateTableRequest>();
  *request.mutable_definition() = definition;
  return Ask<v1::TableInfo>(*connection_, "CreateTable", request);
}

absl::StatusOr<v1::TableInfo> Client::OpenTable(const std::string& name) const {
  auto request = About<v1::DescribeTableRequest>(*connection_, {});
  request.mutable_table()->set_table_name(name);
  return Ask<v1::TableInfo>(*connection_, "DescribeTable", request);
}

absl::StatusOr<v1::TableInfo> Client::OpenTable(int32_t table_id) const {
  auto request = About<v1::DescribeTableRequest>(*connection_, {});
  request.mutable_table()->set_table_id(table_id);
  return Ask<v1::TableInfo>(*connection_, "DescribeTable", request);
}

absl::StatusOr<v1::ListTablesResponse> Client::ListTables() const {
  auto request = connection_->NewRequest<v1::ListTablesRequest>();
  return Ask<v1::ListTablesResponse>(*connection_, "ListTables", request);
}

absl::StatusOr<v1::TableInfo> Client::SetOptimizer(const v1::TableInfo& table,
                                                   const v1::Optimizer& optimizer) const {
  auto request = About<v1::SetOptimizerRequest>(*connection_, RefOf(table));
  *request.mutable_optimizer() = optimizer;
  return Ask<v1::TableInfo>(*connection_, "SetOptimizer", request);
}

absl::Status Client::DropTable(const v1::TableInfo& table) const {
  v1::DropTableResponse response;
  return connection_->CallDrop("DropTable", About<v1::DropTableRequest>(*connection_, RefOf(table)),
                               response);
}

absl::Status Client::Lookup(std::span<const LookupFeature> features) const {
  std::vector<FeatureSize> sizes;
  for (const LookupFeature& feature : features) {
    RETURN_IF_ERROR(
        CheckLength(feature.table, "the rows", feature.rows.size(), feature.ids.size()));
    if (!feature.found.empty() && feature.found.size() != feature.ids.size()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: `found` has %d places for %d ids; pass one for each, or none",
          TableLabel(feature.table.definition().name()), feature.found.size(), feature.ids.size()));
    }
    sizes.push_back({feature.ids.size(), BytesPerRow(DimOf(feature.table))});
  }
  for (const std::vector<Piece>& pieces : PlanMessages(sizes)) {
    RETURN_IF_ERROR(LookUp(*connection_, features, pieces));
  }
  return absl::OkStatus();
}

absl::Status Client::Update(std::span<const UpdateFeature> features,
                            std::optional<int64_t> step) const {
  for (const UpdateFeature& feature : features) {
    RETURN_IF_ERROR(
        CheckLength(feature.table, "the gradients", feature.gradients.size(), feature.ids.size()));
  }
  const std::vector<std::vector<Piece>> messages = PlanUpdate(features);
  return messages.size() == 1 ? SendUpdate(*connection_, features, messages[0], step)
                              : SendLargeUpdate(*connection_, features, step);
}

absl::Status Client::Load(const v1::TableInfo& table, const RowsView& rows,
                          const std::optional<v1::Partition>& partition) const {
  ASSIGN_OR_RETURN(const auto checker, CheckerFor(table));
  RETURN_IF_ERROR(CheckLoad(table, *checker, rows, partition));
  const size_t dim = DimOf(table);
  const auto make = [&](size_t first, size_t count, v1::Rows& sent) {
    const Piece piece{.first_row = first, .rows = count};
    if (!partition) sent.set_ids(BytesOf(rows.ids, piece));
    sent.set_parameters(BytesOf(rows.parameters, piece, dim));
    for (const auto& [name, values] : rows.slots) {
      (*sent.mutable_slots())[name] = BytesOf(values, piece, checker->slot_dim());
    }
    return absl::OkStatus();
  };
  return LoadStream(table, rows.parameters.size() / dim, partition, make);
}

absl::Status Client::LoadStream(const v1::TableInfo& table, size_t rows,
                                const std::optional<v1::Partition>& partition,
                                RowMaker make) const {
  ASSIGN_OR_RETURN(const auto checker, CheckerFor(table));
  auto header = About<v1::LoadRequest::Header>(*connection_, RefOf(table));
  header.set_rows(static_cast<int64_t>(rows));
  if (partition) *header.mutable_partition() = *partition;
  // Sized by what the server makes of a row, which has every slot.
  const auto messages = PlanMessages({{{rows, BytesPerRow(checker->floats_per_row())}}});
  return connection_->Load(header, messages.size(), [&](size_t index, v1::Rows& sent) {
    return make(messages[index].front().first_row, messages[index].front().rows, sent);
  });
}

absl::Status Client::Retrieve(const v1::TableInfo& table,
                              const std::optional<v1::Partition>& partition, Visitor visit) const {
  auto request = About<v1::RetrieveRequest>(*connection_, RefOf(table));
  if (partition) *request.mutable_partition() = *partition;
  return RetrieveRows(*connection_, request, visit);
}

absl::Status Client::RetrieveIds(const v1::TableInfo& table, std::span<const int64_t> ids,
                                 Visitor visit) const {
  for (const std::vector<Piece>& pieces : PlanMessages({{{ids.size(), sizeof(int64_t)}}})) {
    auto request = About<v1::RetrieveRequest>(*connection_, RefOf(table));
    request.set_ids(BytesOf(ids, pieces.front()));
    RETURN_IF_ERROR(RetrieveRows(*connection_, request, visit));
  }
  return absl::OkStatus();
}

}  // namespace embank
