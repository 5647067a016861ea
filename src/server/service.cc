#include "src/server/service.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "embank/v1/embank.grpc.pb.h"
#include "src/checkpoint/checkpoints.h"
#include "src/checkpoint/transfers.h"
#include "src/cluster/evict.h"
#include "src/cluster/load.h"
#include "src/cluster/retrieve.h"
#include "src/cluster/sample.h"
#include "src/cluster/update.h"
#include "src/server/call.h"
#include "src/server/cluster_report.h"
#include "src/server/server_state.h"
#include "src/server/status_report.h"
#include "src/server/watchdog.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

using grpc::ServerContext;
using ProgressStream = grpc::ServerWriter<v1::CheckpointProgress>;
using LookupStream = grpc::ServerUnaryStreamer<v1::LookupRequest, v1::LookupResponse>;
using Reservation = MemoryGate::Reservation;

constexpr absl::Duration kLongestStreamStall = absl::Seconds(60);

absl::Status Unreadable() {
  return absl::InvalidArgumentError(absl::StrFormat(
      "no request arrived that parses and holds at most %d bytes", kMaxMessageBytes));
}

// One that has come by gRPC.
struct GrpcCall : Call {
  ServerContext& context;
  Watchdog& watchdog;
  absl::Duration longest_stall = kLongestStall;

  // These end the call if its peer stalls.
  template <typename Stream, typename Message>
  bool Read(Stream& stream, Message& message) const {
    const Watchdog::Guard guard(watchdog, longest_stall, [this] { context.TryCancel(); });
    return stream.Read(&message);
  }
  template <typename Stream, typename Message>
  bool Write(Stream& stream, const Message& message) const {
    const Watchdog::Guard guard(watchdog, longest_stall, [this] { context.TryCancel(); });
    return stream.Write(message);
  }

  // The same for the handlers of Call.
  auto ReaderOf(auto& stream) const {
    return [&](auto& message) { return Read(stream, message) ? absl::OkStatus() : Unreadable(); };
  }
  auto WriterOf(auto& stream) const {
    return [&](const auto& message) { Write(stream, message); };
  }
};

// Nothing if the caller's metadata is no number.
std::optional<uint64_t> AnnouncedBytes(const ServerContext& context) {
  const auto announced = context.client_metadata().find(kMessageBytesKey);
  if (announced == context.client_metadata().end()) return kMaxMessageBytes;
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi({announced->second.data(), announced->second.size()}, &bytes))
    return std::nullopt;
  return bytes;
}

template <typename T>
absl::Status Respond(absl::StatusOr<T> result, T* response) {
  ASSIGN_OR_RETURN(*response, std::move(result));
  return absl::OkStatus();
}

// The handlers of large messages read them themselves, once they have memory for them.
using ServiceBase =
    v1::Embank::WithStreamedUnaryMethod_Lookup<v1::Embank::WithStreamedUnaryMethod_Update<
        v1::Embank::WithStreamedUnaryMethod_Prefetch<v1::Embank::WithSplitStreamingMethod_Evict<
            v1::Embank::WithSplitStreamingMethod_Retrieve<v1::Embank::Service>>>>>;

class Service final : public ServiceBase {
 public:
  Service(ServerState& state, Metrics& metrics) : state_(state), metrics_(metrics) {}

  grpc::Status GetStatus(ServerContext* context, const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    return Serve("GetStatus", context, [&](GrpcCall& call) {
      Node* node = state_.node;
      *response = node != nullptr ? ReportCluster(*node, state_.started)
                                  : ReportStatus(call.store, state_.started);
      return absl::OkStatus();
    });
  }

  grpc::Status Heal(ServerContext* context, const v1::HealRequest* request,
                    v1::HealResponse* response) override {
    return Serve("Heal", context, [&](GrpcCall& call) {
      const uint64_t ticket = request->ticket() != 0 ? request->ticket() : NewUid();
      if (Node* node = state_.node) {
        *response = HealCluster(*node, ticket);
      } else {
        response->set_done(call.store.healer().Request(ticket));
        *response->mutable_redundancy() = ReportRedundancy(call.store);
      }
      response->set_ticket(ticket);
      return absl::OkStatus();
    });
  }

  grpc::Status GetShardMap(ServerContext* context, const v1::GetShardMapRequest* request,
                           v1::ShardMap* response) override {
    return Serve("GetShardMap", context, [&](GrpcCall& /*call*/) {
      const Node* node = state_.node;
      return node != nullptr ? Respond(MapShards(*node, *request), response) : absl::OkStatus();
    });
  }

  grpc::Status Drain(ServerContext* context, const v1::DrainRequest* request,
                     v1::DrainResponse* response) override {
    return Serve("Drain", context, [&](GrpcCall& /*call*/) {
      if (Node* node = state_.node) return Respond(embank::Drain(*node, *request), response);
      return absl::FailedPreconditionError(
          "this server is no part of a cluster, so there is nowhere to drain to; see --etcd");
    });
  }

  grpc::Status ListNamespaces(ServerContext* context, const v1::ListNamespacesRequest* /*request*/,
                              v1::ListNamespacesResponse* response) override {
    return Serve("ListNamespaces", context,
                 [&](GrpcCall& call) { return Respond(ReportNamespaces(call.store), response); });
  }

  grpc::Status DropNamespace(ServerContext* context, const v1::DropNamespaceRequest* request,
                             v1::DropNamespaceResponse* /*response*/) override {
    return Serve("DropNamespace", context,
                 [&](GrpcCall& call) { return checkpoints_.DropNamespace(call.store, *request); });
  }

  grpc::Status CreateTable(ServerContext* context, const v1::CreateTableRequest* request,
                           v1::TableInfo* response) override {
    return Serve("CreateTable", context, [&](GrpcCall& call) {
      return Respond(call.store.CreateTable(request->namespace_(), request->definition(),
                                            request->generation()),
                     response);
    });
  }

  grpc::Status DescribeTable(ServerContext* context, const v1::DescribeTableRequest* request,
                             v1::TableInfo* response) override {
    return Serve("DescribeTable", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const auto space, call.store.Find(*request, request->table()));
      return Respond(space->DescribeTable(request->table()), response);
    });
  }

  grpc::Status ListTables(ServerContext* context, const v1::ListTablesRequest* request,
                          v1::ListTablesResponse* response) override {
    return Serve("ListTables", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const auto space,
                       call.store.Find(request->namespace_(), request->generation()));
      if (!space) return absl::OkStatus();
      ASSIGN_OR_RETURN(auto tables, space->ListTables());
      for (v1::TableInfo& table : tables) *response->add_tables() = std::move(table);
      response->set_generation(space->generation());
      return absl::OkStatus();
    });
  }

  grpc::Status SetOptimizer(ServerContext* context, const v1::SetOptimizerRequest* request,
                            v1::TableInfo* response) override {
    return Serve("SetOptimizer", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const auto space, call.store.Find(*request, request->table()));
      return Respond(space->SetOptimizer(request->table(), request->optimizer()), response);
    });
  }

  grpc::Status DropTable(ServerContext* context, const v1::DropTableRequest* request,
                         v1::DropTableResponse* /*response*/) override {
    return Serve("DropTable", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const auto space, call.store.Find(*request, request->table()));
      return space->DropTable(request->table());
    });
  }

  grpc::Status OpenWriter(ServerContext* context, const v1::OpenWriterRequest* /*request*/,
                          v1::Writer* response) override {
    return Serve("OpenWriter", context,
                 [&](GrpcCall& call) { return Respond(call.store.OpenWriter(), response); });
  }

  grpc::Status StreamedLookup(ServerContext* context, LookupStream* stream) override {
    return Serve("Lookup", context, [&](GrpcCall& call) {
      return call.Lookup(call.ReaderOf(*stream), call.WriterOf(*stream));
    });
  }

  grpc::Status StreamedPrefetch(ServerContext* context, LookupStream* stream) override {
    return Serve("Prefetch", context, [&](GrpcCall& call) {
      return call.Lookup(call.ReaderOf(*stream), call.WriterOf(*stream), /*prefetch=*/true);
    });
  }

  grpc::Status Sample(ServerContext* context, const v1::SampleRequest* request,
                      v1::SampleResponse* response) override {
    return Serve("Sample", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(const auto sample, embank::Sample::Plan(call.store, *request));
      ASSIGN_OR_RETURN(const Reservation memory, call.Reserve(state_.calls, sample.memory_bytes()));
      RETURN_IF_ERROR(Respond(sample.Run(), response));
      call.rows = request->draws();
      return absl::OkStatus();
    });
  }

  grpc::Status StreamedUpdate(
      ServerContext* context,
      grpc::ServerUnaryStreamer<v1::UpdateRequest, v1::UpdateResponse>* stream) override {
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
        ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(message.SpaceUsedLong()));
        messages.push_back(std::move(message));
      }
      if (messages.empty() ||
          std::cmp_not_equal(messages.size(), std::max(messages[0].messages(), 1))) {
        return Unreadable();
      }
      ASSIGN_OR_RETURN(const auto update, embank::Update::PlanRound(call.store, messages, [&] {
                         return context->IsCancelled() || state_.stopping;
                       }));
      ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(update.memory_bytes()));
      RETURN_IF_ERROR(Respond(update.Run(), response));
      call.rows = update.ids();
      return absl::OkStatus();
    });
  }

  grpc::Status StreamedEvict(
      ServerContext* context,
      grpc::ServerSplitStreamer<v1::EvictRequest, v1::EvictResponse>* stream) override {
    return Serve("Evict", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(state_.intake));
      v1::EvictRequest request;
      if (!call.Read(*stream, request)) return Unreadable();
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
        if (!call.Read(*stream, request)) return load ? load->Finish() : Unreadable();
        if (request.has_header() == load.has_value()) {
          return absl::InvalidArgumentError("put the header in a load's first message alone");
        }
        if (!load) {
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
      grpc::ServerSplitStreamer<v1::RetrieveRequest, v1::RetrieveResponse>* stream) override {
    return Serve("Retrieve", context, [&](GrpcCall& call) {
      ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(state_.intake));
      v1::RetrieveRequest request;
      if (!call.Read(*stream, request)) return Unreadable();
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

  grpc::Status CreateCheckpoint(ServerContext* context, const v1::CreateCheckpointRequest* request,
                                ProgressStream* stream) override {
    return Serve("CreateCheckpoint", context, [&](GrpcCall& call) {
      return checkpoints_.Create(call.store, *request,
                                 [&](const auto& step) { return call.Write(*stream, step); });
    });
  }

  grpc::Status ListCheckpoints(ServerContext* context, const v1::ListCheckpointsRequest* request,
                               v1::CheckpointList* response) override {
    return Serve("ListCheckpoints", context, [&](GrpcCall& call) {
      return Respond(Checkpoints::List(call.store, *request), response);
    });
  }

  grpc::Status VerifyCheckpoint(ServerContext* context, const v1::CheckpointRequest* request,
                                ProgressStream* stream) override {
    return Serve("VerifyCheckpoint", context, [&](GrpcCall& call) {
      return checkpoints_.Verify(call.store, *request,
                                 [&](const auto& step) { return call.Write(*stream, step); });
    });
  }

  grpc::Status DeleteCheckpoint(ServerContext* context, const v1::CheckpointRequest* request,
                                v1::CheckpointList* response) override {
    return Serve("DeleteCheckpoint", context, [&](GrpcCall& call) {
      return Respond(checkpoints_.Delete(call.store, *request), response);
    });
  }

  grpc::Status PruneCheckpoints(ServerContext* context, const v1::PruneCheckpointsRequest* request,
                                v1::CheckpointList* response) override {
    return Serve("PruneCheckpoints", context, [&](GrpcCall& call) {
      return Respond(checkpoints_.Prune(call.store, *request), response);
    });
  }

  grpc::Status RestoreCheckpoint(ServerContext* context,
                                 const v1::RestoreCheckpointRequest* request,
                                 ProgressStream* stream) override {
    return Serve("RestoreCheckpoint", context, [&](GrpcCall& call) {
      return checkpoints_.Restore(call.store, *request,
                                  [&](const auto& step) { return call.Write(*stream, step); });
    });
  }

  grpc::Status ReadCheckpoint(ServerContext* context, const v1::ReadCheckpointRequest* request,
                              v1::FileChunk* response) override {
    return Serve("ReadCheckpoint", context, [&](GrpcCall& call) {
      return Respond(embank::ReadCheckpoint(call.store, *request), response);
    });
  }

  grpc::Status StageCheckpoint(ServerContext* context, const v1::StageCheckpointRequest* request,
                               v1::StageCheckpointResponse* /*response*/) override {
    return Serve("StageCheckpoint", context,
                 [&](GrpcCall& call) { return embank::StageCheckpoint(call.store, *request); });
  }

 private:
  grpc::Status Serve(absl::string_view method, ServerContext* context,
                     absl::FunctionRef<absl::Status(GrpcCall&)> handle) {
    const std::optional<uint64_t> bytes = AnnouncedBytes(*context);
    const absl::Status status = ServeCall(
        state_, metrics_, method, absl::FromChrono(context->deadline()), bytes.value_or(0),
        [&](Call& call) {
          if (!bytes) {
            return absl::InvalidArgumentError(absl::StrCat("the metadata ", kMessageBytesKey,
                                                           " is no number of bytes; leave it out"));
          }
          GrpcCall ours{call, *context, watchdog_};
          absl::Status outcome = handle(ours);
          call.rows = ours.rows;
          return outcome;
        });
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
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
