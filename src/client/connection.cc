#include "src/client/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "embank/v1/embank.grpc.pb.h"
#include "src/transport/channel.h"
#include "src/transport/lane_caller.h"
#include "src/transport/split_messages.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using google::protobuf::Message;

constexpr absl::string_view kDoubt = "may have reached some shards";
constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
constexpr absl::Duration kLongestPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestGreeting = absl::Seconds(2);
// Lets the server be the one that ends a round, since it knows who is missing.
constexpr absl::Duration kRoundGrace = absl::Seconds(5);

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

bool IsPassing(const absl::Status& status) {
  // A server that shuts down cancels the calls that it does not finish.
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsCancelled(status);
}

// The attempts of one call.
struct Attempts {
  absl::Duration timeout;
  std::string to;  // The server to prefer, if any.
  absl::Time deadline = absl::Now() + timeout;
  bool in_doubt = false;  // An earlier attempt may have taken effect.

  std::map<std::string, std::string> excuses;  // The last of each server.

  void NoteProgress() { deadline = absl::Now() + timeout; }

  void NoteFailure(const std::string& address, const absl::Status& status) {
    in_doubt = true;
    // Running out of time says less than what the server said before.
    if (!absl::IsDeadlineExceeded(status) || !excuses.contains(address))
      excuses[address] = std::string(status.message());
  }

  absl::Status GiveUp() const {
    std::vector<std::string> addresses;
    std::set<std::string> messages;
    for (const auto& [address, message] : excuses) {
      addresses.push_back(address);
      messages.insert(message);
    }
    return absl::UnavailableError(
        absl::StrFormat("the server at %s did not take the call within %s (%s); check that it is "
                        "running, or raise the timeout",
                        absl::StrJoin(addresses, ", "), absl::FormatDuration(timeout),
                        absl::StrJoin(messages, "; ")));
  }
};

// The ways to one address.
struct Link {
  // An `impatient` one soon gives up a server that hangs, since another can take over.
  Link(std::string to, const Dialer& by, bool impatient)
      : address(std::move(to)),
        dialer(by),
        lane(address, dialer.credentials(), absl::Seconds(impatient ? 3 : 30)),
        channel(dialer.Dial(address, impatient)),
        stub(v1::Embank::NewStub(channel)) {}

  void Prepare(grpc::ClientContext& context, absl::Time deadline, size_t message_bytes) const {
    context.set_deadline(absl::ToChronoTime(deadline));
    context.AddMetadata(kMessageBytesKey, std::to_string(message_bytes));
    dialer.Sign(context);
  }

  std::string address;
  const Dialer& dialer;
  mutable lane::Caller lane;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Embank::Stub> stub;
};

absl::Status CallOnce(const Link& link, const std::string& method, const Message& request,
                      Message& response, absl::Time deadline) {
  const std::string path = absl::StrCat("/", v1::Embank::service_full_name(), "/", method);
  grpc::ClientContext context;
  link.Prepare(context, deadline, request.ByteSizeLong());
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(link.channel)
                        .PrepareUnaryCall(&context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return FromGrpc(status);
}

absl::Status UpdateOnce(const Link& link, v1::UpdateRequest& request, v1::UpdateResponse& response,
                        absl::Time deadline) {
  const std::optional<absl::Status> direct = link.lane.Call(
      lane::Method::kUpdate, lane::ParcelOf(request), lane::ParcelOf(response), deadline);
  return direct ? *direct : CallOnce(link, "Update", request, response, deadline);
}

// The replica's patience defaults to the time until `deadline`.
absl::Status JoinRoundOnce(const Link& link, v1::Replica replica, std::span<v1::RoundRequest> parts,
                           v1::UpdateResponse& response, absl::Time deadline) {
  if (!replica.has_patience_seconds()) {
    replica.set_patience_seconds(
        absl::ToDoubleSeconds(std::max(deadline - absl::Now(), kFirstPause)));
  }
  *parts.front().mutable_replica() = replica;
  parts.front().set_messages(static_cast<int32_t>(parts.size()));
  size_t largest = 0;
  for (const v1::RoundRequest& part : parts) largest = std::max(largest, part.ByteSizeLong());
  grpc::ClientContext context;
  link.Prepare(
      context,
      std::max(deadline, absl::Now() + absl::Seconds(replica.patience_seconds())) + kRoundGrace,
      largest);
  const auto stream = link.stub->UpdateInRound(&context, &response);
  for (const v1::RoundRequest& part : parts) {
    if (!stream->Write(part)) break;
  }
  stream->WritesDone();
  return FromGrpc(stream->Finish());
}

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(const std::string& addresses, std::string namespace_name, absl::Duration timeout,
                 std::optional<v1::Replica> replica, Credentials credentials)
      : servers_(addresses),
        dialer_(std::move(credentials)),
        namespace_name_(std::move(namespace_name)),
        timeout_(timeout),
        replica_(std::move(replica)) {}

  const std::string& namespace_name() const override { return namespace_name_; }
  bool is_replica() const override { return replica_.has_value(); }
  Servers& servers() override { return servers_; }
  uint64_t generation() const override { return generation_; }
  void NoteGeneration(uint64_t sent, uint64_t answered) override {
    generation_.compare_exchange_strong(sent, answered);
  }

  absl::StatusOr<std::shared_ptr<const Routes>> FindRoutes() override {
    if (std::shared_ptr<const Routes> routes = servers_.routes()) return routes;
    v1::ShardMap map;
    RETURN_IF_ERROR(Call("GetShardMap", NewRequest<v1::GetShardMapRequest>(), map, ""));
    return servers_.TakeMap(map);
  }

  absl::Status Call(const std::string& method, const Message& request, Message& response,
                    const std::string& to) override {
    Attempts attempts{timeout_, to};
    return Retry(attempts, [&](const Link& link) {
      RETURN_IF_ERROR(CallOnce(link, method, request, response, attempts.deadline));
      if (method != "GetShardMap" && !servers_.has_had_map()) LearnOfOthers(link);
      return absl::OkStatus();
    });
  }

  absl::Status CallDrop(const std::string& method, const Message& request,
                        Message& response) override {
    Attempts attempts{timeout_};
    return Retry(attempts, [&](const Link& link) {
      const absl::Status status = CallOnce(link, method, request, response, attempts.deadline);
      return attempts.in_doubt && absl::IsNotFound(status) ? absl::OkStatus() : status;
    });
  }

  absl::StatusOr<bool> Lookup(v1::LookupRequest& request, v1::LookupResponse& response,
                              std::span<const std::span<char>> places,
                              const std::string& to) override {
    lane::Parcel answer = lane::ParcelOf(response);
    answer.places = places;
    std::optional<absl::Status> direct;
    Attempts attempts{timeout_, to};
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      direct = link.lane.Call(places.empty() ? lane::Method::kLookup : lane::Method::kLookupInRuns,
                              lane::ParcelOf(request), answer, attempts.deadline);
      return direct ? *direct : CallOnce(link, "Lookup", request, response, attempts.deadline);
    }));
    return direct.has_value();
  }

  absl::Status Update(std::vector<v1::UpdateRequest> messages, const std::string& to) override {
    std::vector<v1::RoundRequest> parts(messages.size());
    for (size_t i = 0; i < parts.size(); ++i) *parts[i].mutable_update() = std::move(messages[i]);
    v1::UpdateRequest& first = *parts.front().mutable_update();
    return WithWriter(1, [&](const v1::Writer& writer) {
      *first.mutable_writer() = writer;
      v1::UpdateResponse response;
      Attempts attempts{timeout_, to};
      const absl::Status status = Retry(attempts, [&](const Link& link) {
        return replica_ ? JoinRoundOnce(link, *replica_, parts, response, attempts.deadline)
                        : UpdateOnce(link, first, response, attempts.deadline);
      });
      if (response.forwarded()) servers_.DoubtMap();
      if (absl::IsAborted(status) && attempts.in_doubt) {
        return absl::FailedPreconditionError(absl::StrCat(
            "the server cannot tell whether an earlier attempt at this update was applied (",
            status.message(), ")"));
      }
      return attempts.in_doubt ? InDoubt(status) : status;
    });
  }

  absl::Status Load(v1::LoadRequest::Header header, size_t messages,
                    absl::FunctionRef<absl::Status(size_t, v1::Rows&)> fill) override {
    absl::Status filled;
    const absl::Status sent = WithWriter(messages, [&](const v1::Writer& writer) {
      *header.mutable_writer() = writer;
      Attempts attempts{timeout_};
      size_t furthest = 0;
      return Retry(attempts, [&](const Link& link) {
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
        const absl::Status finished = FromGrpc(stream->Finish());
        return filled.ok() ? finished : absl::OkStatus();
      });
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
        if (!ids.empty() || !response.evicted_ids().empty()) visited = visit(response);
        attempts.NoteProgress();
        if (request.has_ids()) request.mutable_ids()->erase(0, ids.size_bytes());
        if (response.has_reached_id()) request.set_after_id(response.reached_id());
      }
      if (!visited.ok()) context.TryCancel();
      const absl::Status finished = FromGrpc(stream->Finish());
      return visited.ok() ? finished : absl::OkStatus();
    }));
    return visited;
  }

  absl::StatusOr<int64_t> Evict(const v1::EvictRequest& request) override {
    Attempts attempts{timeout_};
    int64_t evicted = 0;
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      grpc::ClientContext context;
      link.Prepare(context, absl::InfiniteFuture(), request.ByteSizeLong());
      const auto stream = link.stub->Evict(&context, request);
      for (v1::EvictResponse message; stream->Read(&message); evicted += message.rows()) {
        if (message.rows() > 0) attempts.NoteProgress();
      }
      return FromGrpc(stream->Finish());
    }));
    return evicted;
  }

  Outcome Follow(const v1::CreateCheckpointRequest& request, Reporter report) override {
    return FollowStream(&v1::Embank::Stub::CreateCheckpoint, request, report);
  }

  Outcome Follow(const v1::CheckpointRequest& verify, Reporter report) override {
    return FollowStream(&v1::Embank::Stub::VerifyCheckpoint, verify, report);
  }

  Outcome Follow(const v1::RestoreCheckpointRequest& request, Reporter report) override {
    return FollowStream(&v1::Embank::Stub::RestoreCheckpoint, request, report);
  }

 private:
  Outcome FollowStream(auto start, const auto& request, Reporter report) {
    Attempts attempts{timeout_};
    v1::CheckpointProgress last;
    int furthest = -1;
    RETURN_IF_ERROR(Retry(attempts, [&](const Link& link) {
      grpc::ClientContext context;
      link.Prepare(context, absl::InfiniteFuture(), request.ByteSizeLong());
      const auto stream = std::invoke(start, *link.stub, &context, request);
      const int before = furthest;
      for (v1::CheckpointProgress message; stream->Read(&message); last = message) {
        furthest = std::max(furthest, message.shards_done());
        report(message);
      }
      if (furthest > before) attempts.NoteProgress();
      return FromGrpc(stream->Finish());
    }));
    return last;
  }

  // Asks for a map while the first server still answers. A failure is left for a later call.
  void LearnOfOthers(const Link& link) {
    v1::ShardMap map;
    if (CallOnce(link, "GetShardMap", NewRequest<v1::GetShardMapRequest>(), map,
                 absl::Now() + kLongestGreeting)
            .ok()) {
      servers_.TakeMap(map);
    }
  }

  // Links last as long as the connection.
  const Link& LinkFor(const Attempts& attempts) {
    const std::string address = servers_.Choose(attempts.to);
    const bool impatient = servers_.are_several();
    const absl::MutexLock lock(&mu_);
    return links_.try_emplace({address, impatient}, address, dialer_, impatient).first->second;
  }

  absl::Status Retry(Attempts& attempts, absl::FunctionRef<absl::Status(const Link&)> attempt) {
    for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
      const Link& link = LinkFor(attempts);
      absl::Status status = attempt(link);
      // The namespace may have come back with other shards.
      if (absl::IsInvalidArgument(status) || absl::IsNotFound(status)) servers_.DoubtMap();
      if (!IsPassing(status)) return status;
      attempts.NoteFailure(link.address, status);
      servers_.NoteFailure(link.address);
      if (absl::Now() + pause >= attempts.deadline) return attempts.GiveUp();
      // Nothing else polls a channel that is idle between attempts, so this lets it reconnect.
      const absl::Time resume = absl::Now() + pause;
      grpc::Channel& next = *LinkFor(attempts).channel;
      if (next.GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
        absl::SleepFor(pause);
      } else {
        next.WaitForConnected(absl::ToChronoTime(resume));
      }
    }
  }

  // Lends `use` a writer with `requests` unused sequence numbers, and a new one if that has
  // expired.
  absl::Status WithWriter(size_t requests, absl::FunctionRef<absl::Status(const v1::Writer&)> use) {
    while (true) {
      v1::Writer writer;
      {
        const absl::MutexLock lock(&mu_);
        if (!idle_writers_.empty()) {
          writer = idle_writers_.back();
          idle_writers_.pop_back();
        }
      }
      const bool fresh = writer.number() == 0;
      if (fresh) {
        RETURN_IF_ERROR(Call("OpenWriter", v1::OpenWriterRequest(), writer, ""));
        writer.set_sequence(1);
      }
      absl::Status status = use(writer);
      if (absl::IsAborted(status)) {
        if (fresh) return status;
        continue;
      }
      writer.set_sequence(writer.sequence() + requests);
      const absl::MutexLock lock(&mu_);
      idle_writers_.push_back(writer);
      return status;
    }
  }

  Servers servers_;
  const Dialer dialer_;
  const std::string namespace_name_;
  const absl::Duration timeout_;
  const std::optional<v1::Replica> replica_;
  std::atomic<uint64_t> generation_ = 0;
  absl::Mutex mu_;
  std::map<std::pair<std::string, bool>, Link> links_ ABSL_GUARDED_BY(mu_);
  std::vector<v1::Writer> idle_writers_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::Status InDoubt(const absl::Status& status) {
  if (status.ok() || absl::StrContains(status.message(), kDoubt)) return status;
  return {status.code(), absl::StrCat(status.message(), "; the update ", kDoubt)};
}

std::shared_ptr<Connection> Connection::Open(const std::string& addresses,
                                             std::string namespace_name, absl::Duration timeout,
                                             std::optional<v1::Replica> replica,
                                             Credentials credentials) {
  return std::make_shared<GrpcConnection>(addresses, std::move(namespace_name), timeout,
                                          std::move(replica), std::move(credentials));
}

}  // namespace embank
