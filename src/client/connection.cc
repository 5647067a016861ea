#include "src/client/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "embank/v1/embank.grpc.pb.h"
#include "src/table/limits.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank {
namespace {

using google::protobuf::Message;

constexpr absl::string_view kDoubt = "may have reached some shards";
constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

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
  absl::Time deadline = absl::Now() + timeout;
  bool in_doubt = false;  // An earlier attempt may have taken effect.

  void NoteProgress() { deadline = absl::Now() + timeout; }
};

void Prepare(grpc::ClientContext& context, absl::Time deadline, size_t message_bytes) {
  context.set_deadline(absl::ToChronoTime(deadline));
  context.AddMetadata(kMessageBytesKey, std::to_string(message_bytes));
}

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(const std::string& address, std::string namespace_name, absl::Duration timeout)
      : address_(address), namespace_name_(std::move(namespace_name)), timeout_(timeout) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(2 * kMaxMessageBytes);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    // A restarted server is found within a fraction of a second, not gRPC's two minutes.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    channel_ = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
    stub_ = v1::Embank::NewStub(channel_);
  }

  const std::string& namespace_name() const override { return namespace_name_; }
  uint64_t generation() const override { return generation_; }
  void NoteGeneration(uint64_t sent, uint64_t answered) override {
    generation_.compare_exchange_strong(sent, answered);
  }

  absl::Status Call(const std::string& method, const Message& request, Message& response) override {
    Attempts attempts{timeout_};
    return Retry(attempts, [&] { return CallOnce(method, request, response, attempts.deadline); });
  }

  absl::Status CallDrop(const std::string& method, const Message& request,
                        Message& response) override {
    Attempts attempts{timeout_};
    return Retry(attempts, [&] {
      const absl::Status status = CallOnce(method, request, response, attempts.deadline);
      return attempts.in_doubt && absl::IsNotFound(status) ? absl::OkStatus() : status;
    });
  }

  absl::Status Update(v1::UpdateRequest& request) override {
    return WithWriter(1, [&](const v1::Writer& writer) {
      *request.mutable_writer() = writer;
      v1::UpdateResponse response;
      Attempts attempts{timeout_};
      const absl::Status status =
          Retry(attempts, [&] { return CallOnce("Update", request, response, attempts.deadline); });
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
      return Retry(attempts, [&] {
        grpc::ClientContext context;
        Prepare(context, attempts.deadline + (messages - 1) * timeout_, kPayloadBytesPerMessage);
        v1::LoadResponse response;
        const auto stream = stub_->Load(&context, &response);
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

  absl::Status Retrieve(v1::RetrieveRequest request,
                        absl::FunctionRef<absl::Status(const v1::Rows&)> visit) override {
    Attempts attempts{timeout_};
    absl::Status visited;
    // A stream that outlasts its deadline is resumed like any broken one.
    RETURN_IF_ERROR(Retry(attempts, [&] {
      grpc::ClientContext context;
      Prepare(context, attempts.deadline, request.ByteSizeLong());
      const auto stream = stub_->Retrieve(&context, request);
      v1::RetrieveResponse response;
      while (visited.ok() && stream->Read(&response)) {
        const std::span<const int64_t> ids = AsNumbers<int64_t>(response.rows().ids());
        if (!ids.empty()) visited = visit(response.rows());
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

  Outcome Follow(const v1::CreateCheckpointRequest& request, Reporter report) override {
    return FollowStream([&](auto* context) { return stub_->CreateCheckpoint(context, request); },
                        report);
  }

  Outcome Follow(const v1::CheckpointRequest& verify, Reporter report) override {
    return FollowStream([&](auto* context) { return stub_->VerifyCheckpoint(context, verify); },
                        report);
  }

  Outcome Follow(const v1::RestoreCheckpointRequest& request, Reporter report) override {
    return FollowStream([&](auto* context) { return stub_->RestoreCheckpoint(context, request); },
                        report);
  }

 private:
  using ProgressStream = std::unique_ptr<grpc::ClientReader<v1::CheckpointProgress>>;

  Outcome FollowStream(absl::FunctionRef<ProgressStream(grpc::ClientContext*)> start,
                       Reporter report) {
    Attempts attempts{timeout_};
    v1::CheckpointProgress last;
    int furthest = -1;
    RETURN_IF_ERROR(Retry(attempts, [&] {
      grpc::ClientContext context;
      const ProgressStream stream = start(&context);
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

  absl::Status CallOnce(const std::string& method, const Message& request, Message& response,
                        absl::Time deadline) {
    const std::string path = absl::StrCat("/", v1::Embank::service_full_name(), "/", method);
    grpc::ClientContext context;
    Prepare(context, deadline, request.ByteSizeLong());
    grpc::CompletionQueue queue;
    grpc::Status status;
    const auto call = grpc::TemplatedGenericStub<Message, Message>(channel_).PrepareUnaryCall(
        &context, path, request, &queue);
    call->StartCall();
    call->Finish(&response, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    return FromGrpc(status);
  }

  absl::Status Retry(Attempts& attempts, absl::FunctionRef<absl::Status()> attempt) {
    for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
      absl::Status status = attempt();
      if (!IsPassing(status)) return status;
      attempts.in_doubt = true;
      if (absl::Now() + pause >= attempts.deadline) {
        return absl::UnavailableError(absl::StrFormat(
            "the server at %s did not take the call within %s (%s); check that it is running, or "
            "raise the timeout",
            address_, absl::FormatDuration(timeout_), status.message()));
      }
      // Nothing else polls a channel that is idle between attempts, so this lets it reconnect.
      const absl::Time resume = absl::Now() + pause;
      if (channel_->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) {
        absl::SleepFor(pause);
      } else {
        channel_->WaitForConnected(absl::ToChronoTime(resume));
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
        RETURN_IF_ERROR(Call("OpenWriter", v1::OpenWriterRequest(), writer));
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

  const std::string address_;
  const std::string namespace_name_;
  const absl::Duration timeout_;
  std::atomic<uint64_t> generation_ = 0;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Embank::Stub> stub_;
  absl::Mutex mu_;
  std::vector<v1::Writer> idle_writers_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::Status InDoubt(const absl::Status& status) {
  if (status.ok() || absl::StrContains(status.message(), kDoubt)) return status;
  return {status.code(), absl::StrCat(status.message(), "; the update ", kDoubt)};
}

std::shared_ptr<Connection> Connection::Open(const std::string& address, std::string namespace_name,
                                             absl::Duration timeout) {
  return std::make_shared<GrpcConnection>(address, std::move(namespace_name), timeout);
}

}  // namespace embank
