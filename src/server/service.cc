#include "src/server/service.h"

#include <algorithm>

#include "embank/v1/embank.grpc.pb.h"
#include "src/checkpoint/checkpoints.h"
#include "src/checkpoint/transfers.h"
#include "src/cluster/evict.h"
#include "src/cluster/load.h"
#include "src/cluster/retrieve.h"
#include "src/cluster/sample.h"
#include "src/cluster/update.h"
#include "src/server/cluster_report.h"
#include "src/server/grpc_call.h"
#include "src/server/server_state.h"
#include "src/server/status_report.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

using grpc::ServerContext;
using Reservation = MemoryGate::Reservation;
template <typename Request, typename Response>
using Unary = grpc::ServerUnaryStreamer<Request, Response>;
template <typename Request, typename Response = v1::CheckpointProgress>
using Streaming = grpc::ServerSplitStreamer<Request, Response>;

constexpr absl::Duration kLongestStreamStall = absl::Seconds(60);

// Checks every namespace that a request names.
template <typename Request>
absl::Status Allow(const Call& call, const Request& request) {
  if constexpr (requires { request.into(); }) {
    if (!request.into().empty()) RETURN_IF_ERROR(call.Allow(request.into()));
  }
  if constexpr (requires { request.checkpoint(); }) return Allow(call, request.checkpoint());
  if constexpr (requires { request.namespace_(); }) return call.Allow(request.namespace_());
  return absl::OkStatus();
}

// Takes a call's one request, and returns the memory that was set aside for it.
absl::StatusOr<Reservation> Receive(const GrpcCall& call, auto& stream, auto& request) {
  ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(call.state.intake));
  if (!call.Read(stream, request)) return GrpcCall::Unreadable();
  RETURN_IF_ERROR(Allow(call, request));
  return intake;
}

// For a call whose response has no fields.
template <typename Response>
absl::StatusOr<Response> Empty(const absl::Status& status) {
  RETURN_IF_ERROR(status);
  return Response();
}

class Service final : public v1::Embank::StreamedService {
 public:
  Service(ServerState& state, Metrics& metrics) : state_(state), metrics_(metrics) {}

  grpc::Status StreamedGetStatus(
      ServerContext* context, Unary<v1::GetStatusRequest, v1::GetStatusResponse>* stream) override {
    return Answer("GetStatus", context, stream, [&](Call& call, const auto& /*request*/) {
      Node* node = state_.node;
      return node != nullptr ? ReportCluster(*node, state_.started)
                             : ReportStatus(call.store, state_.started);
    });
  }

  grpc::Status StreamedHeal(ServerContext* context,
                            Unary<v1::HealRequest, v1::HealResponse>* stream) override {
    return Answer("Heal", context, stream, [&](Call& call, const auto& request) {
      const uint64_t ticket = request.ticket() != 0 ? request.ticket() : NewUid();
      v1::HealResponse response;
      if (Node* node = state_.node) {
        response = HealCluster(*node, ticket);
      } else {
        response.set_done(call.store.healer().Request(ticket));
        *response.mutable_redundancy() = ReportRedundancy(call.store);
      }
      response.set_ticket(ticket);
      return response;
    });
  }

  grpc::Status StreamedGetShardMap(ServerContext* context,
                                   Unary<v1::GetShardMapRequest, v1::ShardMap>* stream) override {
    return Answer("GetShardMap", context, stream, [&](Call& /*call*/, const auto& request) {
      const Node* node = state_.node;
      return node != nullptr ? MapShards(*node, request) : v1::ShardMap();
    });
  }

  grpc::Status StreamedDrain(ServerContext* context,
                             Unary<v1::DrainRequest, v1::DrainResponse>* stream) override {
    return Answer("Drain", context, stream, [&](Call& /*call*/, const auto& request) {
      Node* node = state_.node;
      return node != nullptr ? embank::Drain(*node, request)
                             : absl::FailedPreconditionError(
                                   "this server is no part of a cluster, so there is nowhere to "
                                   "drain to; see --etcd");
    });
  }

  grpc::Status StreamedListNamespaces(
      ServerContext* context,
      Unary<v1::ListNamespacesRequest, v1::ListNamespacesResponse>* stream) override {
    return Answer("ListNamespaces", context, stream, [&](Call& call, const auto& /*request*/) {
      return ReportNamespaces(call.store, call.grant);
    });
  }

  grpc::Status StreamedDropNamespace(
      ServerContext* context,
      Unary<v1::DropNamespaceRequest, v1::DropNamespaceResponse>* stream) override {
    return Answer("DropNamespace", context, stream, [&](Call& call, const auto& request) {
      return Empty<v1::DropNamespaceResponse>(checkpoints_.DropNamespace(call.store, request));
    });
  }

  grpc::Status StreamedCreateTable(ServerContext* context,
                                   Unary<v1::CreateTableRequest, v1::TableInfo>* stream) override {
    return Answer("CreateTable", context, stream, [&](Call& call, const auto& request) {
      return call.store.CreateTable(request.namespace_(), request.definition(),
                                    request.generation());
    });
  }

  grpc::Status StreamedDescribeTable(
      ServerContext* context, Unary<v1::DescribeTableRequest, v1::TableInfo>* stream) override {
    return Answer("DescribeTable", context, stream,
                  [&](Call& call, const auto& request) -> absl::StatusOr<v1::TableInfo> {
                    ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
                    return space->DescribeTable(request.table());
                  });
  }

  grpc::Status StreamedListTables(
      ServerContext* context,
      Unary<v1::ListTablesRequest, v1::ListTablesResponse>* stream) override {
    return Answer("ListTables", context, stream,
                  [&](Call& call, const auto& request) -> absl::StatusOr<v1::ListTablesResponse> {
                    ASSIGN_OR_RETURN(const auto space,
                                     call.store.Find(request.namespace_(), request.generation()));
                    v1::ListTablesResponse response;
                    if (!space) return response;
                    ASSIGN_OR_RETURN(auto tables, space->ListTables());
                    for (v1::TableInfo& table : tables) *response.add_tables() = std::move(table);
                    response.set_generation(space->generation());
                    return response;
                  });
  }

  grpc::Status StreamedSetOptimizer(
      ServerContext* context, Unary<v1::SetOptimizerRequest, v1::TableInfo>* stream) override {
    return Answer("SetOptimizer", context, stream,
                  [&](Call& call, const auto& request) -> absl::StatusOr<v1::TableInfo> {
                    ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
                    return space->SetOptimizer(request.table(), request.optimizer());
                  });
  }

  grpc::Status StreamedDropTable(
      ServerContext* context, Unary<v1::DropTableRequest, v1::DropTableResponse>* stream) override {
    return Answer("DropTable", context, stream, [&](Call& call, const auto& request) {
      const auto space = call.store.Find(request, request.table());
      return Empty<v1::DropTableResponse>(space.ok() ? (*space)->DropTable(request.table())
                                                     : space.status());
    });
  }

  grpc::Status StreamedOpenWriter(ServerContext* context,
                                  Unary<v1::OpenWriterRequest, v1::Writer>* stream) override {
    return Answer("OpenWriter", context, stream,
                  [&](Call& call, const auto& /*request*/) { return call.store.OpenWriter(); });
  }

  grpc::Status StreamedLookup(ServerContext* context,
                              Unary<v1::LookupRequest, v1::LookupResponse>* stream) override {
    return Serve("Lookup", context, [&](GrpcCall& call) {
      return call.Lookup(call.ReaderOf(*stream), call.WriterOf(*stream));
    });
  }

  grpc::Status StreamedPrefetch(ServerContext* context,
                                Unary<v1::LookupRequest, v1::LookupResponse>* stream) override {
    return Serve("Prefetch", context, [&](GrpcCall& call) {
      return call.Lookup(call.ReaderOf(*stream), call.WriterOf(*stream), /*prefetch=*/true);
    });
  }

  grpc::Status StreamedSample(ServerContext* context,
                              Unary<v1::SampleRequest, v1::SampleResponse>* stream) override {
    std::optional<Reservation> memory;
    return Answer("Sample", context, stream,
                  [&](Call& call, const auto& request) -> absl::StatusOr<v1::SampleResponse> {
                    ASSIGN_OR_RETURN(const auto sample, embank::Sample::Plan(call.store, request));
                    ASSIGN_OR_RETURN(Reservation reserved,
                                     call.Reserve(state_.calls, sample.memory_bytes()));
                    memory.emplace(std::move(reserved));
                    ASSIGN_OR_RETURN(v1::SampleResponse response, sample.Run());
                    call.rows = request.draws();
                    return response;
                  });
  }

  grpc::Status StreamedUpdate(ServerContext* context,
                              Unary<v1::UpdateRequest, v1::UpdateResponse>* stream) override {
    return Serve("Update", context, [&](GrpcCall& call) {
      return call.Update(call.ReaderOf(*stream), call.WriterOf(*stream));
    });
  }

  grpc::Status UpdateInRound(ServerContext* context, grpc::ServerReader<v1::RoundRequest>* stream,
                             v1::UpdateResponse* response) override {
    return Serve("UpdateInRound", context, [&](GrpcCall& call) {
      // A replica that waits at a gate could be the one that those inside are waiting for.
      std::vector<CacheBudget::Loan> loans;
      std::deque<v1::RoundRequest> messages;
      while (true) {
        ASSIGN_OR_RETURN(const Reservation intake, call.ReserveIntake(state_.intake));
        v1::RoundRequest message;
        if (!call.Read(*stream, message)) break;
        if (messages.empty()) RETURN_IF_ERROR(Allow(call, message.update()));
        ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(message.SpaceUsedLong()));
        messages.push_back(std::move(message));
      }
      if (messages.empty() ||
          std::cmp_not_equal(messages.size(), std::max(messages[0].messages(), 1))) {
        return GrpcCall::Unreadable();
      }
      ASSIGN_OR_RETURN(const auto update, embank::Update::PlanRound(call.store, messages, [&] {
                         return context->IsCancelled() || state_.stopping;
                       }));
      ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(update.memory_bytes()));
      ASSIGN_OR_RETURN(*response, update.Run());
      call.rows = update.ids();
      return absl::OkStatus();
    });
  }

  grpc::Status StreamedEvict(ServerContext* context,
                             Streaming<v1::EvictRequest, v1::EvictResponse>* stream) override {
    return Serve("Evict", context, [&](GrpcCall& call) {
      v1::EvictRequest request;
      ASSIGN_OR_RETURN(Reservation intake, Receive(call, *stream, request));
      ASSIGN_OR_RETURN(auto evict, embank::Evict::Begin(call.store, request));
      request = {};
      while (!evict.done()) {
        ASSIGN_OR_RETURN(const Reservation memory, call.Admit(intake, evict.memory_bytes()));
        ASSIGN_OR_RETURN(const int64_t rows, evict.Next());
        call.rows += rows;
        v1::EvictResponse response;
        response.set_rows(rows);
        if (!call.Write(*stream, response)) return absl::CancelledError("the caller has gone");
      }
      return absl::OkStatus();
    });
  }

  grpc::Status Load(ServerContext* context, grpc::ServerReader<v1::LoadRequest>* stream,
                    v1::LoadResponse* /*response*/) override {
    return Serve("Load", context, [&](GrpcCall& call) {
      call.longest_stall = kLongestStreamStall;
      std::optional<embank::Load> load;
      while (true) {
        ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(state_.streams));
        v1::LoadRequest request;
        if (!call.Read(*stream, request)) return load ? load->Finish() : GrpcCall::Unreadable();
        if (request.has_header() == load.has_value()) {
          return absl::InvalidArgumentError("put the header in a load's first message alone");
        }
        if (!load) {
          RETURN_IF_ERROR(Allow(call, request.header()));
          ASSIGN_OR_RETURN(load, embank::Load::Begin(call.store, request.header()));
        }
        ASSIGN_OR_RETURN(const Reservation memory,
                         call.Admit(intake, load->MemoryBytesFor(request.rows())));
        RETURN_IF_ERROR(load->Add(request.rows()));
        call.rows = load->rows_added();
      }
    });
  }

  grpc::Status StreamedRetrieve(
      ServerContext* context,
      Streaming<v1::RetrieveRequest, v1::RetrieveResponse>* stream) override {
    return Serve("Retrieve", context, [&](GrpcCall& call) {
      v1::RetrieveRequest request;
      ASSIGN_OR_RETURN(Reservation intake, Receive(call, *stream, request));
      ASSIGN_OR_RETURN(auto retrieve, embank::Retrieve::Begin(call.store, request));
      request = {};
      intake.Release();
      call.longest_stall = kLongestStreamStall;
      do {
        ASSIGN_OR_RETURN(const Reservation sending,
                         call.Reserve(state_.streams, embank::Retrieve::kSendingBytes));
        v1::RetrieveResponse response;
        {
          ASSIGN_OR_RETURN(const Reservation memory,
                           call.Reserve(state_.calls, retrieve.memory_bytes()));
          RETURN_IF_ERROR(retrieve.Next(response));
        }
        if (!call.Write(*stream, response)) return absl::CancelledError("the caller has gone");
        call.rows += response.rows().ids().size() / sizeof(int64_t);
      } while (!retrieve.done());
      return absl::OkStatus();
    });
  }

  grpc::Status StreamedCreateCheckpoint(ServerContext* context,
                                        Streaming<v1::CreateCheckpointRequest>* stream) override {
    return Follow("CreateCheckpoint", context, stream, &Checkpoints::Create);
  }

  grpc::Status StreamedListCheckpoints(
      ServerContext* context,
      Unary<v1::ListCheckpointsRequest, v1::CheckpointList>* stream) override {
    return Answer("ListCheckpoints", context, stream, [&](Call& call, const auto& request) {
      return Checkpoints::List(call.store, request);
    });
  }

  grpc::Status StreamedVerifyCheckpoint(ServerContext* context,
                                        Streaming<v1::CheckpointRequest>* stream) override {
    return Follow("VerifyCheckpoint", context, stream, &Checkpoints::Verify);
  }

  grpc::Status StreamedDeleteCheckpoint(
      ServerContext* context, Unary<v1::CheckpointRequest, v1::CheckpointList>* stream) override {
    return Answer("DeleteCheckpoint", context, stream, [&](Call& call, const auto& request) {
      return checkpoints_.Delete(call.store, request);
    });
  }

  grpc::Status StreamedPruneCheckpoints(
      ServerContext* context,
      Unary<v1::PruneCheckpointsRequest, v1::CheckpointList>* stream) override {
    return Answer("PruneCheckpoints", context, stream, [&](Call& call, const auto& request) {
      return checkpoints_.Prune(call.store, request);
    });
  }

  grpc::Status StreamedRestoreCheckpoint(ServerContext* context,
                                         Streaming<v1::RestoreCheckpointRequest>* stream) override {
    return Follow("RestoreCheckpoint", context, stream, &Checkpoints::Restore);
  }

  grpc::Status StreamedReadCheckpoint(
      ServerContext* context, Unary<v1::ReadCheckpointRequest, v1::FileChunk>* stream) override {
    return Serve("ReadCheckpoint", context, [&](GrpcCall& call) {
      v1::ReadCheckpointRequest request;
      RETURN_IF_ERROR(Receive(call, *stream, request).status());
      ASSIGN_OR_RETURN(const Reservation sending, call.Reserve(state_.streams, kMaxMessageBytes));
      ASSIGN_OR_RETURN(const v1::FileChunk chunk, embank::ReadCheckpoint(call.store, request));
      call.Write(*stream, chunk);
      return absl::OkStatus();
    });
  }

  grpc::Status StreamedStageCheckpoint(
      ServerContext* context,
      Unary<v1::StageCheckpointRequest, v1::StageCheckpointResponse>* stream) override {
    return Serve("StageCheckpoint", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const Reservation intake, call.ReserveIntake(state_.streams));
      v1::StageCheckpointRequest request;
      if (!call.Read(*stream, request)) return GrpcCall::Unreadable();
      RETURN_IF_ERROR(embank::StageCheckpoint(call.store, request));
      call.Write(*stream, v1::StageCheckpointResponse());
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(absl::string_view method, ServerContext* context,
                     absl::FunctionRef<absl::Status(GrpcCall&)> handle) {
    return ServeGrpcCall(state_, metrics_, watchdog_, method, *context, handle);
  }

  // Serves a call whose request is small. `respond` returns the response, or an error.
  template <typename Request, typename Response>
  grpc::Status Answer(absl::string_view method, ServerContext* context,
                      Unary<Request, Response>* stream, auto respond) {
    return Serve(method, context, [&](GrpcCall& call) {
      Request request;
      RETURN_IF_ERROR(Receive(call, *stream, request).status());
      const absl::StatusOr<Response> response = respond(call, request);
      if (response.ok()) call.Write(*stream, *response);
      return response.status();
    });
  }

  // Serves a call that reports its progress.
  template <typename Request>
  grpc::Status Follow(absl::string_view method, ServerContext* context, Streaming<Request>* stream,
                      absl::Status (Checkpoints::*run)(Store&, const Request&,
                                                       Checkpoints::Reporter)) {
    return Serve(method, context, [&](GrpcCall& call) {
      Request request;
      RETURN_IF_ERROR(Receive(call, *stream, request).status());
      return (checkpoints_.*run)(call.store, request,
                                 [&](const auto& step) { return call.Write(*stream, step); });
    });
  }

  ServerState& state_;
  Metrics& metrics_;
  Watchdog watchdog_;
  Checkpoints checkpoints_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewService(ServerState& state, Metrics& metrics) {
  return std::make_unique<Service>(state, metrics);
}

std::string ServiceName() { return v1::Embank::service_full_name(); }

std::vector<std::string> MethodNames() {
  const google::protobuf::ServiceDescriptor& service = *v1::Rows::descriptor()->file()->service(0);
  std::vector<std::string> names;
  names.reserve(service.method_count());
  for (int i = 0; i < service.method_count(); ++i) names.emplace_back(service.method(i)->name());
  return names;
}

}  // namespace embank
