#include "src/client/connection.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

#include "src/client/attempts.h"
#include "src/client/link.h"
#include "src/table/in_doubt.h"
#include "src/table/limits.h"
#include "src/transport/split_messages.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using google::protobuf::Message;

constexpr absl::Duration kDiscoveryTimeout = absl::Seconds(2);

bool IsTransient(const absl::Status& status) {
  // A server that shuts down cancels the calls that it does not finish.
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsCancelled(status);
}

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(const std::string& addresses, std::string namespace_name, absl::Duration timeout,
                 std::optional<v1::Replica> replica, Credentials credentials)
      : servers_(addresses),
        dialer_(std::move(credentials)),
        namespace_name_(std::move(namespace_name)),
        timeout_(timeout),
        replica_(std::move(replica)) {
    static const uint64_t kProcess = RandomBits() | 1;
    if (replica_ && replica_->process() == 0) replica_->set_process(kProcess);
  }

  const std::string& namespace_name() const override { return namespace_name_; }
  bool is_replica() const override { return replica_.has_value(); }
  Servers& servers() override { return servers_; }
  uint64_t generation() const override { return generation_; }
  bool has_written() const override { return has_written_; }
  void NoteGeneration(uint64_t sent, uint64_t answered) override {
    generation_.compare_exchange_strong(sent, answered);
  }

  absl::StatusOr<std::shared_ptr<const Routes>> FindRoutes() override {
    if (std::shared_ptr<const Routes> routes = servers_.routes()) return routes;
    v1::ShardMap map;
    RETURN_IF_ERROR(CallAt("", "GetShardMap", NewRequest<v1::GetShardMapRequest>(), map));
    return servers_.TakeMap(map);
  }

  absl::Status Call(const std::string& method, const Message& request, Message& response) override {
    Attempts attempts{timeout_};
    return Retry(attempts, [&](const Link& link) {
      RETURN_IF_ERROR(link.Call(method, request, response, attempts.deadline));
      DiscoverServers(link);
      return absl::OkStatus();
    });
  }

  absl::Status CallDrop(const std::string& method, const Message& request,
                        Message& response) override {
    Attempts attempts{timeout_};
    return Retry(attempts, [&](const Link& link) {
      const absl::Status status = link.Call(method, request, response, attempts.deadline);
      return attempts.may_have_applied && absl::IsNotFound(status) ? absl::OkStatus() : status;
    });
  }

  absl::StatusOr<bool> Lookup(v1::LookupRequest& request, v1::LookupResponse& response,
                              std::span<const std::span<char>> places,
                              const std::string& to) override {
    lane::SplitMessage answer = lane::SplitMessageOf(response);
    answer.places = places;
    std::optional<absl::Status> direct;
    Attempts attempts{timeout_, to};
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      direct = link.lane.Call(places.empty() ? lane::Method::kLookup : lane::Method::kLookupInRuns,
                              lane::SplitMessageOf(request), answer, attempts.deadline);
      return direct ? *direct : link.Call("Lookup", request, response, attempts.deadline);
    }));
    return direct.has_value();
  }

  absl::Status Prefetch(const v1::LookupRequest& request, v1::LookupResponse& response,
                        const std::string& to) override {
    return CallAt(to, "Prefetch", request, response);
  }

  absl::StatusOr<v1::UpdateResponse> Update(std::vector<v1::UpdateRequest> messages,
                                            const std::string& to) override {
    if (!replica_ || messages.front().transaction().commit()) return Update(messages.front(), to);
    std::vector<v1::RoundRequest> parts(messages.size());
    for (size_t i = 0; i < parts.size(); ++i) *parts[i].mutable_update() = std::move(messages[i]);
    return RetryUpdate(to, /*is_commit=*/false,
                       [&](const Link& link, auto& response, absl::Time deadline) {
                         return link.JoinRound(*replica_, parts, response, deadline);
                       });
  }

  absl::StatusOr<v1::UpdateResponse> Update(v1::UpdateRequest& request,
                                            const std::string& to) override {
    return RetryUpdate(to, request.transaction().commit(),
                       [&](const Link& link, auto& response, absl::Time deadline) {
                         return link.Update(request, response, deadline);
                       });
  }

  absl::StatusOr<v1::Writer> OpenWriter() override {
    has_written_ = true;
    v1::Writer writer;
    RETURN_IF_ERROR(Call("OpenWriter", v1::OpenWriterRequest(), writer));
    writer.set_sequence(1);
    return writer;
  }

  absl::Status WithWriter(size_t requests,
                          absl::FunctionRef<absl::Status(const v1::Writer&)> use) override {
    while (true) {
      v1::Writer writer;
      {
        const MutexLock lock(&mu_);
        if (!idle_writers_.empty()) {
          writer = idle_writers_.back();
          idle_writers_.pop_back();
        }
      }
      const bool fresh = writer.number() == 0;
      if (fresh) {
        ASSIGN_OR_RETURN(writer, OpenWriter());
      }
      const absl::Status status = use(writer);
      if (absl::IsAborted(status) && !fresh) continue;
      RETURN_IF_ERROR(status);
      writer.set_sequence(writer.sequence() + requests);
      const MutexLock lock(&mu_);
      idle_writers_.push_back(writer);
      return absl::OkStatus();
    }
  }

  absl::Status Load(v1::LoadRequest::Header header, size_t messages,
                    absl::FunctionRef<absl::Status(size_t, v1::Rows&)> fill) override {
    absl::Status filled;
    const absl::Status sent = WithWriter(messages, [&](const v1::Writer& writer) {
      *header.mutable_writer() = writer;
      Attempts attempts{timeout_};
      size_t furthest = 0;
      const absl::Status status = Retry(attempts, [&](const Link& link) {
        grpc::ClientContext context;
        link.Prepare(context, attempts.deadline + (messages - 1) * timeout_,
                     kPayloadBytesPerMessage);
        v1::LoadResponse response;
        const auto stream = link.stub->Load(&context, &response);
        for (size_t index = 0; index < messages; ++index) {
          v1::LoadRequest request;
          if (index == 0) *request.mutable_header() = header;
          filled = fill(index, *request.mutable_rows());
          if (!filled.ok() || !stream->Write(request)) break;
          if (index > furthest) attempts.NoteProgress();
          furthest = std::max(furthest, index);
        }
        stream->WritesDone();
        const absl::Status finished = link.StatusOf(context, stream->Finish());
        return filled.ok() ? finished : absl::OkStatus();
      });
      return attempts.WithSideEffect(status,
                                     "the table may show a partial load until it is repeated");
    });
    return filled.ok() ? sent : filled;
  }

  absl::Status Retrieve(
      v1::RetrieveRequest request,
      absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) override {
    Attempts attempts{timeout_};
    absl::Status visited;
    // A stream that outlasts its deadline is resumed like any broken one.
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      grpc::ClientContext context;
      link.Prepare(context, attempts.deadline, request.ByteSizeLong());
      const auto stream = link.stub->Retrieve(&context, request);
      v1::RetrieveResponse response;
      while (visited.ok() && stream->Read(&response)) {
        const std::span<const int64_t> ids = AsNumbers<int64_t>(response.rows().ids());
        if (!ids.empty() || !response.evicted_ids().empty() || !response.cursor().empty())
          visited = visit(response);
        request.set_line(response.line());
        attempts.NoteProgress();
        if (request.has_ids()) {
          request.mutable_ids()->erase(0, ids.size_bytes());
        } else if (response.has_reached_id()) {
          request.set_after_id(response.reached_id());
          request.set_resumed_cursor(response.cursor());
        }
      }
      if (!visited.ok()) context.TryCancel();
      const absl::Status finished = link.StatusOf(context, stream->Finish());
      return visited.ok() ? finished : absl::OkStatus();
    }));
    return visited;
  }

  absl::StatusOr<int64_t> Evict(const v1::EvictRequest& request) override {
    ASSIGN_OR_RETURN(const v1::EvictResponse total, Remove(&v1::Embank::Stub::Evict, request));
    return total.rows();
  }

  absl::StatusOr<v1::EvictResponse> Purge(const v1::EvictRequest& request) override {
    return Remove(&v1::Embank::Stub::Purge, request);
  }

  Outcome Follow(const v1::CreateCheckpointRequest& request, Reporter report) override {
    return FollowStream(&v1::Embank::Stub::CreateCheckpoint, request, report);
  }

  Outcome Follow(const v1::CheckpointRequest& verify, Reporter report) override {
    return FollowStream(&v1::Embank::Stub::VerifyCheckpoint, verify, report);
  }

  Outcome Follow(const v1::RestoreCheckpointRequest& request, Reporter report) override {
    if (request.into().empty() || request.into() == namespace_name_) has_written_ = true;
    return FollowStream(&v1::Embank::Stub::RestoreCheckpoint, request, report);
  }

 private:
  using Removal = decltype(&v1::Embank::Stub::Evict);

  absl::StatusOr<v1::EvictResponse> Remove(Removal start, const v1::EvictRequest& request) {
    has_written_ = true;
    Attempts attempts{timeout_};
    v1::EvictResponse total;
    const absl::Status status = Retry(attempts, [&](const Link& link) {
      grpc::ClientContext context;
      link.Prepare(context, absl::InfiniteFuture(), request.ByteSizeLong());
      const auto stream = std::invoke(start, *link.stub, &context, request);
      for (v1::EvictResponse message; stream->Read(&message);) {
        if (message.rows() > 0) attempts.NoteProgress();
        total.set_rows(total.rows() + message.rows());
        *total.mutable_checkpoints() = message.checkpoints();
      }
      return link.StatusOf(context, stream->Finish());
    });
    RETURN_IF_ERROR(attempts.WithSideEffect(status, "some rows may be gone already"));
    return total;
  }

  absl::StatusOr<v1::UpdateResponse> RetryUpdate(
      const std::string& to, bool is_commit,
      absl::FunctionRef<absl::Status(const Link&, v1::UpdateResponse&, absl::Time)> attempt) {
    v1::UpdateResponse response;
    Attempts attempts{timeout_, to};
    const absl::Status status = Retry(
        attempts, [&](const Link& link) { return attempt(link, response, attempts.deadline); });
    if (response.forwarded()) servers_.MarkMapStale();
    if (status.ok()) return response;
    return attempts.may_have_applied || is_commit ? NoteInDoubt(status) : status;
  }

  Outcome FollowStream(auto start, const auto& request, Reporter report) {
    Attempts attempts{timeout_};
    v1::CheckpointProgress last;
    int furthest = -1;
    absl::Status reported;
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      DiscoverServers(link);  // Beforehand, since this server may die during so long a call.
      grpc::ClientContext context;
      link.Prepare(context, absl::InfiniteFuture(), request.ByteSizeLong());
      const auto stream = std::invoke(start, *link.stub, &context, request);
      const int before = furthest;
      for (v1::CheckpointProgress message; reported.ok() && stream->Read(&message);
           last = message) {
        furthest = std::max(furthest, message.shards_done());
        reported = report(message);
      }
      if (furthest > before) attempts.NoteProgress();
      if (!reported.ok()) context.TryCancel();
      const absl::Status finished = link.StatusOf(context, stream->Finish());
      return reported.ok() ? finished : absl::OkStatus();
    }));
    RETURN_IF_ERROR(reported);
    return last;
  }

  absl::Status CallAt(const std::string& to, const std::string& method, const Message& request,
                      Message& response) {
    Attempts attempts{timeout_, to};
    return Retry(attempts, [&](const Link& link) {
      return link.Call(method, request, response, attempts.deadline);
    });
  }

  // Learns of the cluster's other servers, if that is due, so that retries have somewhere to go.
  // A failure is ignored: a call such as GetStatus must work where GetShardMap does not.
  void DiscoverServers(const Link& link) {
    if (!servers_.needs_discovery()) return;
    v1::ShardMap map;
    if (link.Call("GetShardMap", NewRequest<v1::GetShardMapRequest>(), map,
                  Now() + kDiscoveryTimeout)
            .ok()) {
      servers_.TakeMap(map);
    }
  }

  // Links last as long as the connection.
  const Link& LinkFor(const Attempts& attempts) {
    const std::string address = servers_.Choose(attempts.to);
    const bool fail_fast = servers_.are_several();
    const MutexLock lock(&mu_);
    return links_.try_emplace({address, fail_fast}, address, dialer_, pin_, fail_fast)
        .first->second;
  }

  absl::Status Retry(Attempts& attempts, absl::FunctionRef<absl::Status(const Link&)> attempt) {
    while (true) {
      const Link& link = LinkFor(attempts);
      absl::Status status = attempt(link);
      // The namespace may have been dropped and created again with another number of shards.
      if (absl::IsInvalidArgument(status) || absl::IsNotFound(status)) servers_.ForgetMap();
      if (IsOfOtherStore(status) && attempts.with_other_store.insert(link.address).second) {
        // Other addresses, if there are any, may still lead to the right store.
        servers_.NoteFailure(link.address);
        continue;
      }
      if (!IsTransient(status)) return status;
      attempts.NoteFailure(link.address, status);
      servers_.NoteFailure(link.address);
      const absl::Duration pause = attempts.backoff.Next();
      if (Now() + pause >= attempts.deadline) return attempts.GiveUp();
      // Nothing else polls a channel that is idle between attempts, so this lets it reconnect.
      const absl::Time resume = Now() + pause;
      grpc::Channel& next = *LinkFor(attempts).channel;
      if (next.GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
        Sleep(pause);
      } else {
        next.WaitForConnected(absl::ToChronoTime(resume));
      }
    }
  }

  Servers servers_;
  const Dialer dialer_;
  StorePin pin_;
  const std::string namespace_name_;
  const absl::Duration timeout_;
  std::optional<v1::Replica> replica_;  // Never changed after the constructor.
  std::atomic<bool> has_written_ = false;
  std::atomic<uint64_t> generation_ = 0;
  Mutex mu_;
  std::map<std::pair<std::string, bool>, Link> links_ ABSL_GUARDED_BY(mu_);
  std::vector<v1::Writer> idle_writers_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::Status NoteInDoubt(const absl::Status& status) {
  // Sending the update again under a new writer could apply it twice.
  if (absl::IsAborted(status)) {
    return NoteInDoubt(absl::FailedPreconditionError(absl::StrCat(
        "the server cannot tell whether an earlier attempt at this update was applied (",
        status.message(), ")")));
  }
  if (status.ok() || IsInDoubt(status)) return status;
  return MarkInDoubt(WithNote(status, "the update may still take effect"));
}

std::shared_ptr<Connection> Connection::Open(const std::string& addresses,
                                             std::string namespace_name, absl::Duration timeout,
                                             std::optional<v1::Replica> replica,
                                             Credentials credentials) {
  return std::make_shared<GrpcConnection>(addresses, std::move(namespace_name), timeout,
                                          std::move(replica), std::move(credentials));
}

}  // namespace embank
