#include "tests/simulator/serving.h"

#include "absl/strings/str_format.h"
#include "src/client/follower.h"
#include "src/operations/evict.h"
#include "src/operations/merge.h"
#include "src/operations/retrieve.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "tests/simulator/calls.h"

namespace embank::sim {
namespace {

constexpr char kCopyOfJob[] = "serving";
constexpr char kEdited[] = "edited";
constexpr char kCopyOfEdited[] = "edited-serving";
constexpr char kGoodState[] = "good";

absl::StatusOr<v1::ListTablesResponse> ListTables(Store& store,
                                                  const v1::ListTablesRequest& request) {
  ASSIGN_OR_RETURN(const auto space, store.Find(request.namespace_(), 0));
  v1::ListTablesResponse list;
  if (!space) return list;
  ASSIGN_OR_RETURN(const auto tables, space->ListTables());
  list.mutable_tables()->Add(tables.begin(), tables.end());
  return list;
}

absl::StatusOr<v1::TableInfo> CreateDraft(Store& store, const v1::CreateTableRequest& request) {
  return store.CreateTable(request.namespace_(), request.definition(), 0,
                           {request.if_exists(), request.line()});
}

absl::StatusOr<v1::TableInfo> SwapIn(Store& store, const v1::ReplaceTableRequest& request) {
  ASSIGN_OR_RETURN(const auto space, store.Find(request.namespace_(), 0));
  return space->ReplaceTable(request.line(), absl::OkStatus());
}

absl::StatusOr<v1::Writer> OpenMerger(Store& store, const v1::OpenWriterRequest& /*request*/) {
  return store.OpenWriter();
}

absl::StatusOr<v1::MergeChangesResponse> MergeIn(Store& store,
                                                 const v1::MergeChangesRequest& request) {
  ASSIGN_OR_RETURN(const Merge merge, Merge::Plan(store, request));
  RETURN_IF_ERROR(merge.Run());
  return v1::MergeChangesResponse();
}

class SimulatedSide final : public Follower::Side {
 public:
  SimulatedSide(World& world, std::string name) : world_(world), name_(std::move(name)) {}

  const std::string& namespace_name() const override { return name_; }

  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response) override {
    if (method == "ListTables") return Send(method, ListTables, request, response);
    if (method == "CreateTable") return Send(method, CreateDraft, request, response);
    if (method == "ReplaceTable") return Send(method, SwapIn, request, response);
    if (method == "OpenWriter") return Send(method, OpenMerger, request, response);
    if (method == "MergeChanges") return Send(method, MergeIn, request, response);
    return absl::UnimplementedError(method);
  }

  absl::Status Retrieve(
      v1::RetrieveRequest request,
      absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) override {
    using Messages = std::vector<v1::RetrieveResponse>;
    const Handler<Messages> read = [request](Server& server) -> absl::StatusOr<Messages> {
      ASSIGN_OR_RETURN(auto retrieve, embank::Retrieve::Begin(server.store(), request));
      Messages messages;
      while (messages.empty() || !retrieve.done())
        RETURN_IF_ERROR(retrieve.Next(messages.emplace_back()));
      return messages;
    };
    ASSIGN_OR_RETURN(const Messages messages, world_.Retry("changes of " + name_, kSlowCall, read));
    for (const v1::RetrieveResponse& message : messages) RETURN_IF_ERROR(visit(message));
    return absl::OkStatus();
  }

 private:
  template <typename Request, typename Response>
  absl::Status Send(const std::string& method,
                    absl::StatusOr<Response> (*serve)(Store&, const Request&),
                    const google::protobuf::Message& request, google::protobuf::Message& response) {
    Request own;
    own.CopyFrom(request);
    const Handler<Response> handle = [=](Server& server) { return serve(server.store(), own); };
    if (Chance(0.05)) {
      const CallOptions dying = {.timeout = absl::Milliseconds(20) * Fraction(),
                                 .may_repeat = true};
      OneOf(world_.members())->Call(dying, handle).IgnoreError();
      return absl::CancelledError("the follower has died");
    }
    ASSIGN_OR_RETURN(const Response answer,
                     world_.Retry(absl::StrCat(method, " in ", name_), kSlowCall, handle));
    response.CopyFrom(answer);
    return absl::OkStatus();
  }

  World& world_;
  const std::string name_;
};

// Differs after any change to the namespace's rows.
std::string VersionsOf(World& world, const std::string& space) {
  v1::ListTablesRequest request;
  request.set_namespace_(space);
  const auto list = world.Require<v1::ListTablesResponse>(
      "listing " + space, kSlowCall,
      [request](Server& server) { return ListTables(server.store(), request); });
  std::string versions;
  for (const v1::TableInfo& table : list.tables())
    absl::StrAppend(&versions, table.line(), ":", table.version(), " ");
  return versions;
}

Handler<bool> EvictCall(int64_t id) {
  v1::EvictRequest request;
  request.set_namespace_(kEdited);
  request.mutable_table()->set_table_name(TableOf(id));
  AppendNumber(*request.mutable_ids(), id);
  if (Chance(0.2)) request.set_history_steps(0);
  return [request](Server& server) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(Evict evict, Evict::Begin(server.store(), request));
    while (!evict.done()) RETURN_IF_ERROR(evict.Next().status());
    return true;
  };
}

}  // namespace

Serving::Serving(World& world, const Model& model, absl::Duration pause)
    : world_(world), model_(model) {
  world_.StartClient("follower", [this, pause] {
    for (;; ++steps_) {
      Sleep(2 * pause * Fraction());
      is_busy_ = true;
      if (Chance(0.5)) {
        CheckCopyOfJob();
      } else {
        Edit();
        CheckCopyOfEdits();
      }
      is_busy_ = false;
    }
  });
}

void Serving::AwaitStep() const {
  for (const uint64_t step = steps_; is_busy_ && steps_ == step;) Sleep(absl::Milliseconds(50));
}

void Serving::Follow(const std::string& source, const std::string& target) {
  SimulatedSide from(world_, source);
  SimulatedSide to(world_, target);
  for (;; Sleep(absl::Milliseconds(200))) {
    const auto outcomes = Follower(from, to, {}).Pass();
    absl::Status status = outcomes.status();
    if (outcomes.ok()) {
      for (const auto& [name, outcome] : *outcomes) status.Update(outcome.status);
    }
    Trace(absl::StrCat("followed ", source, ": ", status.ToString()));
    if (status.ok()) return;
    if (!Follower::IsPassing(status) || absl::IsDataLoss(status))
      Fail(absl::StrCat("following ", source, ": ", status.ToString()));
  }
}

void Serving::CheckCopyOfJob() {
  Model::Bounds bounds{.least = model_.acknowledged()};
  Follow(kTrained, kCopyOfJob);
  const std::vector<float> rows =
      world_.Require("reading the copy", kQuickCall, LookupCall(kCopyOfJob, AllIds()));
  bounds.most = model_.begun();
  model_.CheckLookup("the follower's copy", AllIds(), rows, bounds);
  ++checked_copies_;
}

// None of these calls has a writer, so any may take effect twice, or late.
void Serving::Edit() {
  if (!has_checkpoint_) CreateTables(world_, kEdited);
  const auto some_id = [] { return Between(0, 7); };
  for (int count = Between(1, 4); count > 0; --count) {
    if (Chance(0.3)) {
      world_.Retry("evicting", kSlowCall, EvictCall(some_id())).IgnoreError();
      continue;
    }
    v1::UpdateRequest update = UpdateRequestFor(kEdited, 0, {{some_id(), 1}, {some_id(), 2}});
    if (Chance(0.7)) update.set_step(Between(0, 9));
    world_.Retry("editing", kQuickCall, UpdateCall(update)).IgnoreError();
  }
  if (!std::exchange(has_checkpoint_, true)) {
    CreateCheckpoint(world_, kEdited, kGoodState);
  } else if (Chance(0.3)) {
    const auto shards = Chance(0.3) ? std::optional(Between(1, 3)) : std::nullopt;
    world_.Require("rolling back", kSlowCall, RestoreCall(kGoodState, kEdited, shards, kEdited));
  }
}

void Serving::CheckCopyOfEdits() {
  const std::string before = VersionsOf(world_, kEdited);
  Follow(kEdited, kCopyOfEdited);
  const auto read = [&](const std::string& space) {
    return world_.Require("reading " + space, kQuickCall, LookupCall(space, AllIds()));
  };
  const std::vector<float> copy = read(kCopyOfEdited);
  const std::vector<float> rows = read(kEdited);
  if (VersionsOf(world_, kEdited) != before) return;
  const size_t place = std::ranges::mismatch(copy, rows).in1 - copy.begin();
  if (place < copy.size()) {
    Fail(absl::StrFormat("the follower's copy of row %d has %g, and should have %g",
                         place / Model::kColumns, copy[place], rows[place]));
  }
  ++checked_copies_;
}

}  // namespace embank::sim
