#include "src/server/service.h"

#include <grpcpp/impl/service_type.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "embank/v1/embank.pb.h"
#include "src/checkpoint/checkpoints.h"
#include "src/checkpoint/job_files.h"
#include "src/checkpoint/transfers.h"
#include "src/monitoring/status_report.h"
#include "src/operations/evict.h"
#include "src/operations/load.h"
#include "src/operations/merge.h"
#include "src/operations/retrieve.h"
#include "src/operations/sample.h"
#include "src/operations/update.h"
#include "src/server/grpc_call.h"
#include "src/server/server_state.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Handler = GrpcHandlers::mapped_type;
using Reservation = MemoryGate::Reservation;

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
absl::StatusOr<Reservation> Receive(const GrpcCall& call, auto& request) {
  ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(call.state.intake));
  RETURN_IF_ERROR(call.Read(request));
  RETURN_IF_ERROR(Allow(call, request));
  return intake;
}

// For a method whose messages are small.
template <typename Request, typename Response>
Handler Answering(std::function<absl::StatusOr<Response>(Call&, const Request&)> respond) {
  return [respond = std::move(respond)](GrpcCall& call) {
    Request request;
    RETURN_IF_ERROR(Receive(call, request).status());
    ASSIGN_OR_RETURN(const Response response, respond(call, request));
    return call.Write(response);
  };
}

template <typename Request, typename Response>
Handler Answering(absl::StatusOr<Response> (*respond)(Call&, const Request&)) {
  return Answering(std::function(respond));
}

absl::StatusOr<v1::GetStatusResponse> AnswerGetStatus(Call& call,
                                                      const v1::GetStatusRequest& /*request*/) {
  return call.state.deployment().GetStatus();
}

absl::StatusOr<v1::HealResponse> AnswerHeal(Call& call, const v1::HealRequest& request) {
  const uint64_t ticket = request.ticket() != 0 ? request.ticket() : NewUid();
  v1::HealResponse response = call.state.deployment().Heal(ticket);
  response.set_ticket(ticket);
  return response;
}

absl::StatusOr<v1::SetParityResponse> AnswerSetParity(Call& call,
                                                      const v1::SetParityRequest& request) {
  if (!request.has_parity())
    return absl::InvalidArgumentError("the request has no parity; give one");
  return call.state.deployment().SetParity(request.parity());
}

absl::StatusOr<v1::ShardMap> AnswerGetShardMap(Call& call, const v1::GetShardMapRequest& request) {
  return call.state.deployment().GetShardMap(request);
}

absl::StatusOr<v1::DrainResponse> AnswerDrain(Call& call, const v1::DrainRequest& request) {
  return call.state.deployment().Drain(request);
}

absl::StatusOr<v1::ListNamespacesResponse> AnswerListNamespaces(
    Call& call, const v1::ListNamespacesRequest& /*request*/) {
  return ReportNamespaces(call.store, call.grant);
}

absl::Status CheckMayDrop(const Call& call) {
  return Annotate(call.state.authorizer.Admit("DropTable", call.token).status(),
                  "the call would destroy a table");
}

absl::StatusOr<v1::TableInfo> AnswerCreateTable(Call& call, const v1::CreateTableRequest& request) {
  if (!v1::CreateTableRequest::IfExists_IsValid(request.if_exists())) {
    return absl::InvalidArgumentError(
        absl::StrCat("if_exists is ", request.if_exists(), "; use OPEN, FAIL, REPLACE or DRAFT"));
  }
  if (request.if_exists() == v1::CreateTableRequest::REPLACE) RETURN_IF_ERROR(CheckMayDrop(call));
  return call.store.CreateTable(request.namespace_(), request.definition(), request.generation(),
                                {request.if_exists(), request.line()});
}

absl::StatusOr<v1::TableInfo> AnswerAlterTable(Call& call, const v1::AlterTableRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
  return space->AlterTable(request);
}

absl::StatusOr<v1::TableInfo> AnswerReplaceTable(Call& call,
                                                 const v1::ReplaceTableRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request.namespace_(), request.generation()));
  if (space) return space->ReplaceTable(request.line(), CheckMayDrop(call));
  return absl::NotFoundError(absl::StrCat("there is no namespace '",
                                          NamespaceOrDefault(request.namespace_()),
                                          "'; create the draft first"));
}

absl::StatusOr<v1::TableInfo> AnswerDescribeTable(Call& call,
                                                  const v1::DescribeTableRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
  return space->DescribeTable(request.table());
}

absl::StatusOr<v1::ListTablesResponse> AnswerListTables(Call& call,
                                                        const v1::ListTablesRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request.namespace_(), request.generation()));
  v1::ListTablesResponse response;
  if (!space) return response;
  ASSIGN_OR_RETURN(auto tables, space->ListTables());
  for (v1::TableInfo& table : tables) *response.add_tables() = std::move(table);
  response.set_generation(space->generation());
  return response;
}

absl::StatusOr<v1::TableInfo> AnswerSetOptimizer(Call& call,
                                                 const v1::SetOptimizerRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
  return space->SetOptimizer(request.table(), request.optimizer());
}

absl::StatusOr<v1::DropTableResponse> AnswerDropTable(Call& call,
                                                      const v1::DropTableRequest& request) {
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
  RETURN_IF_ERROR(space->DropTable(request.table()));
  return v1::DropTableResponse();
}

absl::StatusOr<v1::Writer> AnswerOpenWriter(Call& call, const v1::OpenWriterRequest& /*request*/) {
  return call.store.OpenWriter();
}

absl::StatusOr<v1::CheckpointList> AnswerListCheckpoints(
    Call& call, const v1::ListCheckpointsRequest& request) {
  return Checkpoints::List(call.store, request);
}

absl::Status ServeLookup(GrpcCall& call, bool prefetch) {
  return call.Lookup([&](auto& request) { return call.Read(request); },
                     [&](auto& response) { call.Write(response).IgnoreError(); }, prefetch);
}

absl::Status ServeUpdate(GrpcCall& call) {
  return call.Update([&](auto& request) { return call.Read(request); },
                     [&](auto& response) { call.Write(response).IgnoreError(); });
}

absl::Status ServeSample(GrpcCall& call) {
  v1::SampleRequest request;
  RETURN_IF_ERROR(Receive(call, request).status());
  ASSIGN_OR_RETURN(const auto sample, Sample::Plan(call.store, request));
  ASSIGN_OR_RETURN(const Reservation memory, call.Reserve(call.state.calls, sample.memory_bytes()));
  ASSIGN_OR_RETURN(const v1::SampleResponse response, sample.Run());
  call.rows = request.draws();
  return call.Write(response);
}

absl::Status ServeRound(GrpcCall& call) {
  // Rounds borrow from the row cache and skip the gate for calls, because waiting there could
  // deadlock: the replicas that hold its memory may be waiting for this one.
  std::vector<CacheBudget::Loan> loans;
  std::deque<v1::RoundRequest> messages;
  while (true) {
    ASSIGN_OR_RETURN(const Reservation intake, call.ReserveIntake(call.state.intake));
    v1::RoundRequest message;
    ASSIGN_OR_RETURN(const bool arrived, call.ReadNext(message));
    if (!arrived) break;
    if (messages.empty()) RETURN_IF_ERROR(Allow(call, message.update()));
    ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(message.SpaceUsedLong()));
    messages.push_back(std::move(message));
  }
  const int due = messages.empty() ? 1 : std::max(messages[0].messages(), 1);
  if (std::cmp_not_equal(messages.size(), due)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the replica sent ", messages.size(), " messages, and ", due, " were due; send them all"));
  }
  ASSIGN_OR_RETURN(const auto update, Update::PlanRound(call.store, messages, [&] {
                     return call.is_cancelled() || call.state.stopping;
                   }));
  ASSIGN_OR_RETURN(loans.emplace_back(), call.store.cache().Lend(update.memory_bytes()));
  ASSIGN_OR_RETURN(const v1::UpdateResponse response, update.Run());
  call.rows = update.ids();
  return call.Write(response);
}

absl::Status RunEviction(GrpcCall& call, Evict evict, Reservation& intake) {
  while (!evict.done()) {
    ASSIGN_OR_RETURN(const Reservation memory, call.Admit(intake, evict.memory_bytes()));
    ASSIGN_OR_RETURN(const int64_t rows, evict.Next());
    call.rows += rows;
    v1::EvictResponse response;
    response.set_rows(rows);
    RETURN_IF_ERROR(call.Write(response));
  }
  return absl::OkStatus();
}

absl::Status ServeEvict(GrpcCall& call) {
  v1::EvictRequest request;
  ASSIGN_OR_RETURN(Reservation intake, Receive(call, request));
  ASSIGN_OR_RETURN(auto evict, Evict::Begin(call.store, request));
  request = {};
  return RunEviction(call, std::move(evict), intake);
}

absl::Status ServePurge(GrpcCall& call, Checkpoints& checkpoints) {
  v1::EvictRequest request;
  ASSIGN_OR_RETURN(Reservation intake, Receive(call, request));
  ASSIGN_OR_RETURN(const auto space, call.store.Find(request, request.table()));
  const std::shared_ptr<const TableSet> tables = space->tables();
  ASSIGN_OR_RETURN(const auto entry, tables->Resolve(request.table()));
  if (!request.has_ids()) return entry->table->Invalid("nothing is named to purge; give ids");
  ASSIGN_OR_RETURN(auto evict, Evict::Begin(call.store, request));
  RETURN_IF_ERROR(RunEviction(call, std::move(evict), intake));
  // Its draft may have the rows too, and would bring them back.
  if (const auto draft = tables->DraftOf(entry->table->name())) {
    v1::EvictRequest same = request;
    same.mutable_table()->set_uid(draft->record.uid());
    same.mutable_table()->set_by_uid(true);
    ASSIGN_OR_RETURN(evict, Evict::Begin(call.store, same));
    while (!evict.done()) RETURN_IF_ERROR(evict.Next().status());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, checkpoints.Purge(call.store, request));
  v1::EvictResponse last;
  last.mutable_checkpoints()->Assign(names.begin(), names.end());
  return call.Write(last);
}

absl::Status ServeMergeChanges(GrpcCall& call) {
  call.MarkAsStream();
  ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(call.state.streams));
  v1::MergeChangesRequest request;
  RETURN_IF_ERROR(call.Read(request));
  RETURN_IF_ERROR(Allow(call, request));
  ASSIGN_OR_RETURN(const Merge merge, Merge::Plan(call.store, request));
  ASSIGN_OR_RETURN(const Reservation memory, call.Admit(intake, merge.memory_bytes()));
  RETURN_IF_ERROR(merge.Run());
  call.rows = (request.rows().ids().size() + request.evicted_ids().size()) / sizeof(int64_t);
  return call.Write(v1::MergeChangesResponse());
}

absl::Status ServeLoad(GrpcCall& call) {
  call.MarkAsStream();
  std::optional<Load> load;
  while (true) {
    ASSIGN_OR_RETURN(Reservation intake, call.ReserveIntake(call.state.streams));
    v1::LoadRequest request;
    ASSIGN_OR_RETURN(const bool arrived, call.ReadNext(request));
    if (!arrived && load) break;
    if (request.has_header() == load.has_value()) {
      return absl::InvalidArgumentError("put the header in a load's first message alone");
    }
    if (!load) {
      RETURN_IF_ERROR(Allow(call, request.header()));
      ASSIGN_OR_RETURN(load, Load::Begin(call.store, request.header()));
    }
    ASSIGN_OR_RETURN(const Reservation memory,
                     call.Admit(intake, load->MemoryBytesFor(request.rows())));
    RETURN_IF_ERROR(load->Add(request.rows()));
    call.rows = load->rows_added();
  }
  RETURN_IF_ERROR(load->Finish());
  return call.Write(v1::LoadResponse());
}

absl::Status ServeRetrieve(GrpcCall& call) {
  v1::RetrieveRequest request;
  ASSIGN_OR_RETURN(Reservation intake, Receive(call, request));
  ASSIGN_OR_RETURN(auto retrieve, Retrieve::Begin(call.store, request));
  request = {};
  intake.Release();
  call.MarkAsStream();
  do {
    ASSIGN_OR_RETURN(const Reservation sending,
                     call.Reserve(call.state.streams, Retrieve::kSendingBytes));
    v1::RetrieveResponse response;
    {
      ASSIGN_OR_RETURN(const Reservation memory,
                       call.Reserve(call.state.calls, retrieve.memory_bytes()));
      RETURN_IF_ERROR(retrieve.Next(response));
    }
    RETURN_IF_ERROR(call.Write(response));
    call.rows += response.rows().ids().size() / sizeof(int64_t);
  } while (!retrieve.done());
  return absl::OkStatus();
}

absl::Status ServeReadCheckpoint(GrpcCall& call) {
  v1::ReadCheckpointRequest request;
  RETURN_IF_ERROR(Receive(call, request).status());
  call.MarkAsStream();
  ASSIGN_OR_RETURN(const Reservation sending, call.Reserve(call.state.streams, kMaxMessageBytes));
  ASSIGN_OR_RETURN(v1::FileChunk chunk, ReadCheckpoint(call.store, request));
  if (request.file().empty()) {
    // With the creator's mark, a reader could test guesses at that token.
    stored::CheckpointRecord record;
    if (!record.ParseFromString(chunk.data()))
      return absl::InternalError("the checkpoint's record does not parse");
    record.clear_creator();
    chunk.set_data(record.SerializeAsString());
  }
  return call.Write(chunk);
}

absl::Status ServePutJobFile(GrpcCall& call) {
  call.MarkAsStream();
  ASSIGN_OR_RETURN(const Reservation intake, call.ReserveIntake(call.state.streams));
  v1::PutJobFileRequest request;
  RETURN_IF_ERROR(call.Read(request));
  RETURN_IF_ERROR(Allow(call, request));
  ASSIGN_OR_RETURN(const v1::JobFilePart part, PutJobFile(call.store, request));
  return call.Write(part);
}

absl::Status ServeGetJobFile(GrpcCall& call) {
  v1::GetJobFileRequest request;
  RETURN_IF_ERROR(Receive(call, request).status());
  call.MarkAsStream();
  ASSIGN_OR_RETURN(const Reservation sending, call.Reserve(call.state.streams, kMaxMessageBytes));
  ASSIGN_OR_RETURN(const v1::FileChunk chunk, GetJobFile(call.store, request));
  return call.Write(chunk);
}

absl::Status ServeStageCheckpoint(GrpcCall& call) {
  call.MarkAsStream();
  ASSIGN_OR_RETURN(const Reservation intake, call.ReserveIntake(call.state.streams));
  v1::StageCheckpointRequest request;
  RETURN_IF_ERROR(call.Read(request));
  request.set_token(StagingIdOf(call.grant, request.token()));
  RETURN_IF_ERROR(StageCheckpoint(call.store, request));
  return call.Write(v1::StageCheckpointResponse());
}

// Makes the handlers that share one Checkpoints.
class CheckpointHandlers {
 public:
  Handler Create() const {
    return Reporting<v1::CreateCheckpointRequest>([](Checkpoints& checkpoints, Call& call,
                                                     auto& request, Checkpoints::Reporter report) {
      const Authorizer& authorizer = call.state.authorizer;
      return checkpoints.Create(call.store, request, report,
                                {authorizer.CreatorMarkOf(call.token), [&](absl::string_view mark) {
                                   return authorizer.MayOverwrite(call.token, mark);
                                 }});
    });
  }

  Handler Verify() const {
    return Reporting<v1::CheckpointRequest>(
        [](Checkpoints& checkpoints, Call& call, auto& request, Checkpoints::Reporter report) {
          return checkpoints.Verify(call.store, request, report);
        });
  }

  Handler Restore() const {
    return Reporting<v1::RestoreCheckpointRequest>(
        [](Checkpoints& checkpoints, Call& call, auto& request, Checkpoints::Reporter report) {
          return checkpoints.Restore(call.store, request, report,
                                     StagingIdOf(call.grant, request.token()));
        });
  }

  template <typename Request, typename Response>
  Handler Of(absl::StatusOr<Response> (Checkpoints::*run)(Store&, const Request&)) const {
    return Answering<Request, Response>([shared = checkpoints_, run](Call& call, auto& request) {
      return std::invoke(run, shared, call.store, request);
    });
  }

  Handler Purge() const {
    return [shared = checkpoints_](GrpcCall& call) { return ServePurge(call, *shared); };
  }

  Handler DropNamespace() const {
    return Answering<v1::DropNamespaceRequest, v1::DropNamespaceResponse>(
        [shared = checkpoints_](Call& call,
                                auto& request) -> absl::StatusOr<v1::DropNamespaceResponse> {
          RETURN_IF_ERROR(shared->DropNamespace(call.store, request));
          return v1::DropNamespaceResponse();
        });
  }

 private:
  // For a method that reports its progress.
  template <typename Request>
  Handler Reporting(auto run) const {
    return [shared = checkpoints_, run](GrpcCall& call) {
      Request request;
      RETURN_IF_ERROR(Receive(call, request).status());
      return run(*shared, call, request, [&](const auto& step) { return call.Write(step).ok(); });
    };
  }

  const std::shared_ptr<Checkpoints> checkpoints_ = std::make_shared<Checkpoints>();
};

const google::protobuf::ServiceDescriptor& Described() {
  return *v1::Rows::descriptor()->file()->service(0);
}

}  // namespace

std::unique_ptr<grpc::Service> NewService(ServerState& state, Metrics& metrics) {
  const CheckpointHandlers checkpoints;
  return NewGrpcService(ServiceName(),
                        {{"GetStatus", Answering(AnswerGetStatus)},
                         {"Heal", Answering(AnswerHeal)},
                         {"SetParity", Answering(AnswerSetParity)},
                         {"GetShardMap", Answering(AnswerGetShardMap)},
                         {"Drain", Answering(AnswerDrain)},
                         {"ListNamespaces", Answering(AnswerListNamespaces)},
                         {"DropNamespace", checkpoints.DropNamespace()},
                         {"CreateTable", Answering(AnswerCreateTable)},
                         {"DescribeTable", Answering(AnswerDescribeTable)},
                         {"ListTables", Answering(AnswerListTables)},
                         {"SetOptimizer", Answering(AnswerSetOptimizer)},
                         {"AlterTable", Answering(AnswerAlterTable)},
                         {"ReplaceTable", Answering(AnswerReplaceTable)},
                         {"DropTable", Answering(AnswerDropTable)},
                         {"OpenWriter", Answering(AnswerOpenWriter)},
                         {"Lookup", [](GrpcCall& call) { return ServeLookup(call, false); }},
                         {"Prefetch", [](GrpcCall& call) { return ServeLookup(call, true); }},
                         {"Sample", ServeSample},
                         {"Update", ServeUpdate},
                         {"UpdateInRound", ServeRound},
                         {"Evict", ServeEvict},
                         {"Purge", checkpoints.Purge()},
                         {"Load", ServeLoad},
                         {"MergeChanges", ServeMergeChanges},
                         {"PutJobFile", ServePutJobFile},
                         {"GetJobFile", ServeGetJobFile},
                         {"Retrieve", ServeRetrieve},
                         {"CreateCheckpoint", checkpoints.Create()},
                         {"ListCheckpoints", Answering(AnswerListCheckpoints)},
                         {"VerifyCheckpoint", checkpoints.Verify()},
                         {"DeleteCheckpoint", checkpoints.Of(&Checkpoints::Delete)},
                         {"PruneCheckpoints", checkpoints.Of(&Checkpoints::Prune)},
                         {"RestoreCheckpoint", checkpoints.Restore()},
                         {"ReadCheckpoint", ServeReadCheckpoint},
                         {"StageCheckpoint", ServeStageCheckpoint}},
                        state, metrics);
}

std::string ServiceName() { return std::string(Described().full_name()); }

std::vector<std::string> MethodNames() {
  std::vector<std::string> names;
  names.reserve(Described().method_count());
  for (int i = 0; i < Described().method_count(); ++i)
    names.emplace_back(Described().method(i)->name());
  return names;
}

}  // namespace embank
