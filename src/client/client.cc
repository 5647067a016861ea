// The Client's calls on servers, namespaces and tables.

#include "src/client/client.h"

#include "src/client/pipeline.h"
#include "src/client/requests.h"
#include "storage/base/random.h"

namespace embank {
namespace {

// Calls a method that creates or finds a table.
template <typename Request>
absl::StatusOr<v1::TableInfo> AskForTable(Connection& connection, const std::string& method,
                                          const Request& request) {
  ASSIGN_OR_RETURN(auto table, Ask<v1::TableInfo>(connection, method, request));
  connection.servers().NoteTable(table.definition().name(), table.uid());
  return table;
}

}  // namespace

Client::Client(std::shared_ptr<Connection> connection)
    : connection_(std::move(connection)), pipeline_(std::make_shared<Pipeline>(connection_)) {}

Client Client::Connect(const std::string& addresses, ClientOptions options) {
  if (options.namespace_name.empty()) options.namespace_name = ClientOptions().namespace_name;
  Client client(Connection::Open(addresses, std::move(options.namespace_name), options.timeout,
                                 std::move(options.replica), std::move(options.credentials)));
  if (options.shard_map) client.connection_->servers().TakeGivenMap(*options.shard_map);
  return client;
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus() const {
  return Ask<v1::GetStatusResponse>(*connection_, "GetStatus", v1::GetStatusRequest());
}

absl::StatusOr<v1::HealResponse> Client::Heal(uint64_t ticket) const {
  v1::HealRequest request;
  request.set_ticket(ticket);
  return Ask<v1::HealResponse>(*connection_, "Heal", request);
}

absl::StatusOr<v1::SetParityResponse> Client::SetParity(int parity) const {
  v1::SetParityRequest request;
  request.set_parity(parity);
  return Ask<v1::SetParityResponse>(*connection_, "SetParity", request);
}

absl::StatusOr<v1::DrainResponse> Client::Drain(const v1::DrainRequest& request) const {
  return Ask<v1::DrainResponse>(*connection_, "Drain", request);
}

absl::StatusOr<v1::ListNamespacesResponse> Client::ListNamespaces() const {
  pipeline_->AwaitDone();
  return Ask<v1::ListNamespacesResponse>(*connection_, "ListNamespaces",
                                         v1::ListNamespacesRequest());
}

absl::Status Client::DropNamespace(const std::string& name) const {
  pipeline_->AwaitDone();
  v1::DropNamespaceRequest request;
  request.set_namespace_(name);
  ASSIGN_OR_RETURN(const v1::ListNamespacesResponse existing, ListNamespaces());
  for (const auto& space : existing.namespaces()) {
    if (space.name() == name) request.set_uid(space.uid());
  }
  v1::DropNamespaceResponse response;
  RETURN_IF_ERROR(connection_->CallDrop("DropNamespace", request, response));
  connection_->servers().ForgetMap();
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> Client::CreateTable(const v1::TableDefinition& definition,
                                                  IfExists if_exists) const {
  pipeline_->AwaitDone();
  auto request = connection_->NewRequest<v1::CreateTableRequest>();
  *request.mutable_definition() = definition;
  request.set_if_exists(if_exists);
  if (if_exists != v1::CreateTableRequest::OPEN) request.set_line(RandomBits() | 1);
  return AskForTable(*connection_, "CreateTable", request);
}

absl::StatusOr<v1::TableInfo> Client::ReplaceTable(const v1::TableInfo& draft) const {
  pipeline_->AwaitDone();
  auto request = connection_->NewRequest<v1::ReplaceTableRequest>();
  request.set_line(draft.line());
  return AskForTable(*connection_, "ReplaceTable", request);
}

absl::StatusOr<v1::TableInfo> Client::RenameTable(const v1::TableInfo& table,
                                                  const std::string& name) const {
  pipeline_->AwaitDone();
  auto request = About<v1::AlterTableRequest>(*connection_, RefOf(table));
  request.set_name(name);
  return AskForTable(*connection_, "AlterTable", request);
}

absl::StatusOr<v1::TableInfo> Client::ResizeTable(const v1::TableInfo& table,
                                                  int64_t vocabulary_size) const {
  pipeline_->AwaitDone();
  auto request = About<v1::AlterTableRequest>(*connection_, RefOf(table));
  request.set_vocabulary_size(vocabulary_size);
  return AskForTable(*connection_, "AlterTable", request);
}

absl::StatusOr<v1::TableInfo> Client::OpenTable(const std::string& name) const {
  pipeline_->AwaitDone();
  auto request = About<v1::DescribeTableRequest>(*connection_, {});
  request.mutable_table()->set_table_name(name);
  return AskForTable(*connection_, "DescribeTable", request);
}

absl::StatusOr<v1::TableInfo> Client::OpenTable(int32_t table_id) const {
  pipeline_->AwaitDone();
  auto request = About<v1::DescribeTableRequest>(*connection_, {});
  request.mutable_table()->set_table_id(table_id);
  return AskForTable(*connection_, "DescribeTable", request);
}

absl::StatusOr<v1::ListTablesResponse> Client::ListTables() const {
  pipeline_->AwaitDone();
  auto request = connection_->NewRequest<v1::ListTablesRequest>();
  ASSIGN_OR_RETURN(auto list, Ask<v1::ListTablesResponse>(*connection_, "ListTables", request));
  for (const v1::TableInfo& table : list.tables())
    connection_->servers().NoteTable(table.definition().name(), table.uid());
  return list;
}

absl::StatusOr<v1::TableInfo> Client::SetOptimizer(const v1::TableInfo& table,
                                                   const v1::Optimizer& optimizer) const {
  pipeline_->AwaitDone();
  auto request = About<v1::SetOptimizerRequest>(*connection_, RefOf(table));
  *request.mutable_optimizer() = optimizer;
  return Ask<v1::TableInfo>(*connection_, "SetOptimizer", request);
}

absl::Status Client::DropTable(const v1::TableInfo& table) const {
  pipeline_->AwaitDone();
  v1::DropTableResponse response;
  return connection_->CallDrop("DropTable", About<v1::DropTableRequest>(*connection_, RefOf(table)),
                               response);
}

}  // namespace embank
