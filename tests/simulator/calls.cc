#include "tests/simulator/calls.h"

#include <numeric>

#include "src/operations/lookup.h"
#include "src/operations/update.h"
#include "storage/base/status.h"
#include "tests/support/tables.h"

namespace embank::sim {
namespace {

bool IgnoreProgress(const v1::CheckpointProgress& /*progress*/) { return true; }

}  // namespace

std::string TableOf(int64_t id) { return id % 2 == 0 ? "even" : "odd"; }

std::vector<int64_t> AllIds() {
  std::vector<int64_t> ids(Model::kRows);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

void CreateTables(World& world, const std::string& space) {
  for (const int64_t id : {0, 1}) {
    world.Require<v1::TableInfo>("creating a table", kSlowCall, [=](Server& server) {
      return server.store().CreateTable(space, Counter(TableOf(id), Model::kColumns));
    });
  }
}

v1::CheckpointInfo CreateCheckpoint(World& world, const std::string& space,
                                    const std::string& name) {
  v1::CreateCheckpointRequest request;
  request.set_namespace_(space);
  request.set_name(name);
  request.set_uid(NewUid());
  return world.Require<v1::CheckpointInfo>(
      "checkpoint " + name, kSlowCall,
      [request](Server& server) -> absl::StatusOr<v1::CheckpointInfo> {
        v1::CheckpointInfo info;
        const absl::Status created =
            server.checkpoints.Create(server.store(), request, [&](const auto& progress) {
              info = progress.checkpoint();
              return true;
            });
        // As in src/server/call.cc, which the simulator goes past.
        RETURN_IF_ERROR(absl::IsAborted(created) ? absl::UnavailableError(created.message())
                                                 : created);
        return info;
      });
}

void DropNamespace(World& world, const std::string& space) {
  v1::DropNamespaceRequest request;
  request.set_namespace_(space);
  world.Require<bool>(
      "dropping " + space, kSlowCall, [request](Server& server) -> absl::StatusOr<bool> {
        const absl::Status dropped = server.checkpoints.DropNamespace(server.store(), request);
        if (!absl::IsNotFound(dropped)) RETURN_IF_ERROR(dropped);
        return true;
      });
}

v1::UpdateRequest UpdateRequestFor(const std::string& space, int column,
                                   const Model::Update& update) {
  v1::UpdateRequest request;
  request.set_namespace_(space);
  for (const auto& [id, amount] : update) {
    std::vector<float> gradient(Model::kColumns);
    gradient[column] = static_cast<float>(-amount);
    v1::UpdateRequest::Feature& feature = *request.add_features();
    feature.mutable_table()->set_table_name(TableOf(id));
    AppendNumber(*feature.mutable_ids(), id);
    feature.set_gradients(std::string(AsBytes(gradient)));
  }
  return request;
}

Handler<v1::UpdateResponse> UpdateCall(const v1::UpdateRequest& request) {
  return [request](Server& server) -> absl::StatusOr<v1::UpdateResponse> {
    ASSIGN_OR_RETURN(const Update planned, Update::Plan(server.store(), request));
    return planned.Run();
  };
}

Handler<v1::UpdateResponse> RoundCall(const v1::UpdateRequest& request, int replica) {
  std::deque<v1::RoundRequest> messages(1);
  *messages[0].mutable_update() = request;
  v1::Replica& own = *messages[0].mutable_replica();
  own.set_index(replica);
  own.set_count(2);
  own.set_reduction(v1::Replica::SUM);
  own.set_patience_seconds(2.5);
  return [messages](Server& server) -> absl::StatusOr<v1::UpdateResponse> {
    ASSIGN_OR_RETURN(const Update planned, Update::PlanRound(server.store(), messages, nullptr));
    absl::StatusOr<v1::UpdateResponse> response = planned.Run();
    if (!absl::IsFailedPrecondition(response.status())) return response;
    return absl::UnavailableError(response.status().message());
  };
}

Handler<v1::UpdateResponse> UpdateCall(const std::string& space, int column,
                                       const Model::Update& update) {
  return UpdateCall(UpdateRequestFor(space, column, update));
}

Handler<bool> VerifyCall(const std::string& checkpoint) {
  v1::CheckpointRequest request;
  request.set_namespace_(kTrained);
  request.set_name(checkpoint);
  return [request](Server& server) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(server.checkpoints.Verify(server.store(), request, IgnoreProgress));
    return true;
  };
}

Handler<bool> RestoreCall(const std::string& checkpoint, const std::string& into,
                          std::optional<int> shards, const std::string& space) {
  v1::RestoreCheckpointRequest request;
  request.set_namespace_(space);
  request.set_name(checkpoint);
  request.set_into(into);
  request.set_token(NewUid());
  if (shards) request.set_shards(*shards);
  return [request](Server& server) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(server.checkpoints.Restore(server.store(), request, IgnoreProgress));
    return true;
  };
}

namespace {

Handler<std::vector<float>> CallWithIds(v1::LookupRequest request,
                                        const std::vector<int64_t>& ids) {
  for (const int64_t id : ids) {
    v1::LookupRequest::Feature& feature = *request.add_features();
    feature.mutable_table()->set_table_name(TableOf(id));
    AppendNumber(*feature.mutable_ids(), id);
  }
  return [request](Server& server) -> absl::StatusOr<std::vector<float>> {
    ASSIGN_OR_RETURN(const Lookup planned, Lookup::Plan(server.store(), request));
    v1::LookupResponse response;
    RETURN_IF_ERROR(planned.Run(response));
    if (response.included() != request.has_including()) return absl::NotFoundError("the update");
    std::vector<float> rows;
    for (const std::string& row : response.rows())
      std::ranges::copy(AsNumbers<float>(row), std::back_inserter(rows));
    return rows;
  };
}

}  // namespace

Handler<std::vector<float>> LookupCall(const std::string& space, const std::vector<int64_t>& ids,
                                       const std::optional<v1::Receipt>& after) {
  v1::LookupRequest request;
  if (after) *request.mutable_after() = *after;
  request.set_namespace_(space);
  return CallWithIds(std::move(request), ids);
}

Handler<std::vector<float>> IncludingCall(const v1::ShardSet& only, const std::vector<int64_t>& ids,
                                          const v1::Writer& writer) {
  v1::LookupRequest request;
  request.set_namespace_(kTrained);
  *request.mutable_only() = only;
  *request.mutable_including() = writer;
  return CallWithIds(std::move(request), ids);
}

}  // namespace embank::sim
