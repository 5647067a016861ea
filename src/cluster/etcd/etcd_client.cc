#include "src/cluster/etcd/etcd_client.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "embank/peer/etcd.grpc.pb.h"
#include "storage/drive/local_file.h"
#include "storage/base/status.h"

namespace embank {
namespace {

namespace pb = etcdserverpb;

constexpr absl::Duration kCallTimeout = absl::Seconds(3);
constexpr absl::Duration kConnectTimeout = absl::Milliseconds(300);
// etcd allows few pings, so this is what ends a watch on a member that hangs.
constexpr absl::Duration kLongestWatch = absl::Seconds(10);

absl::StatusOr<std::string> ReadPem(absl::string_view flag, const std::string& path) {
  if (path.empty()) return "";
  const auto file = OpenLocalFile(path);
  if (!file.ok())
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", file.status().message()));
  std::string text((*file)->size(), '\0');
  RETURN_IF_ERROR((*file)->Read(0, text));
  return text;
}

class GrpcEtcdClient final : public EtcdClient {
 public:
  GrpcEtcdClient(const std::vector<std::string>& addresses,
                 const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 250);
    // Despite its name, this is the time that connecting may take.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2000);
    for (const std::string& address : addresses)
      endpoints_.push_back({address, grpc::CreateCustomChannel(address, credentials, arguments)});
  }

  absl::Status Transact(const pb::TxnRequest& request, pb::TxnResponse& response) override {
    const bool reads = std::ranges::all_of(request.success(), &pb::RequestOp::has_range);
    absl::Status outcome = absl::UnavailableError("");
    for (size_t tries = reads ? endpoints_.size() : 1; tries > 0 && !outcome.ok(); --tries) {
      outcome = Call(kCallTimeout, [&](const auto& channel, grpc::ClientContext& context) {
        return pb::KV::Stub(channel).Txn(&context, request, &response);
      });
    }
    return outcome;
  }

  absl::StatusOr<Lease> Grant(absl::Duration time) override {
    pb::LeaseGrantRequest request;
    request.set_ttl(absl::ToInt64Seconds(absl::Ceil(time, absl::Seconds(1))));
    pb::LeaseResponse response;
    RETURN_IF_ERROR(Call(kCallTimeout, [&](const auto& channel, grpc::ClientContext& context) {
      return pb::Lease::Stub(channel).LeaseGrant(&context, request, &response);
    }));
    return Lease{response.id(), absl::Seconds(response.ttl())};
  }

  absl::StatusOr<Lease> KeepAlive(int64_t lease, absl::Duration timeout) override {
    pb::LeaseRequest request;
    request.set_id(lease);
    pb::LeaseResponse response;
    RETURN_IF_ERROR(Call(timeout, [&](const auto& channel, grpc::ClientContext& context) {
      const auto stream = pb::Lease::Stub(channel).LeaseKeepAlive(&context);
      stream->WriteLast(request, {});
      const bool answered = stream->Read(&response);
      grpc::Status status = stream->Finish();
      if (answered) return grpc::Status::OK;
      return status.ok() ? grpc::Status(grpc::UNAVAILABLE, "there was no answer") : status;
    }));
    return Lease{lease, absl::Seconds(std::max<int64_t>(response.ttl(), 0))};
  }

  absl::Status Revoke(int64_t lease) override {
    pb::LeaseRequest request;
    request.set_id(lease);
    pb::LeaseResponse response;
    return Call(kCallTimeout, [&](const auto& channel, grpc::ClientContext& context) {
      return pb::Lease::Stub(channel).LeaseRevoke(&context, request, &response);
    });
  }

  void Watch(const std::string& first, const std::string& end,
             absl::FunctionRef<void()> ring) override {
    pb::WatchRequest request;
    request.mutable_create()->set_key(first);
    request.mutable_create()->set_range_end(end);
    Call(kLongestWatch, [&](const auto& channel, grpc::ClientContext& context) {
      if (!SetWatch(&context)) return grpc::Status::OK;
      const auto stream = pb::Watch::Stub(channel).Watch(&context);
      stream->Write(request);
      for (pb::WatchResponse news; stream->Read(&news) && !news.canceled();) ring();
      context.TryCancel();
      stream->Finish();
      SetWatch(nullptr);
      return grpc::Status::OK;
    }).IgnoreError();
  }

  void StopWatching() override {
    const absl::MutexLock lock(&mu_);
    stopped_ = true;
    if (watch_ != nullptr) watch_->TryCancel();
  }

 private:
  struct Endpoint {
    std::string address;
    std::shared_ptr<grpc::Channel> channel;
  };
  using Caller =
      absl::FunctionRef<grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)>;

  absl::Status Call(absl::Duration timeout, Caller call) {
    // Nothing has been sent yet, so even a write can go to another endpoint.
    size_t index = current_;
    for (size_t tries = 0; tries < endpoints_.size();
         ++tries, index = (index + 1) % endpoints_.size()) {
      if (endpoints_[index].channel->WaitForConnected(
              absl::ToChronoTime(absl::Now() + kConnectTimeout)))
        break;
    }
    current_ = index;
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    context.AddMetadata("hasleader", "true");  // A member that is cut off fails the call at once.
    const grpc::Status status = call(endpoints_[index].channel, context);
    if (status.ok()) return absl::OkStatus();
    current_ = (index + 1) % endpoints_.size();
    const std::string message =
        absl::StrFormat("etcd at %s: %s", endpoints_[index].address, status.error_message());
    return status.error_code() == grpc::RESOURCE_EXHAUSTED
               ? absl::ResourceExhaustedError(message +
                                              "; compact and defragment it, and disarm its alarm")
               : absl::UnavailableError(message + "; check that it is running");
  }

  // False once watching has been stopped.
  bool SetWatch(grpc::ClientContext* context) {
    const absl::MutexLock lock(&mu_);
    watch_ = stopped_ ? nullptr : context;
    return !stopped_;
  }

  std::vector<Endpoint> endpoints_;
  std::atomic<size_t> current_ = 0;
  absl::Mutex mu_;
  grpc::ClientContext* watch_ ABSL_GUARDED_BY(mu_) = nullptr;
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<EtcdClient>> EtcdClient::Make(const EtcdOptions& options) {
  grpc::SslCredentialsOptions tls;
  ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem("--etcd-ca", options.ca_file));
  ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem("--etcd-cert", options.cert_file));
  ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem("--etcd-key", options.key_file));
  if (tls.pem_cert_chain.empty() != tls.pem_private_key.empty()) {
    return absl::InvalidArgumentError(
        "only one of --etcd-cert and --etcd-key has contents; give both or neither");
  }
  for (const std::string& endpoint : options.endpoints) {
    if (endpoint.find(':') == std::string::npos || endpoint.find('/') != std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--etcd has '%s'; give HOST:PORT, and for TLS --etcd-ca", endpoint));
    }
  }
  const bool plain = options.ca_file.empty() && options.cert_file.empty();
  return std::make_shared<GrpcEtcdClient>(
      options.endpoints, plain ? grpc::InsecureChannelCredentials() : grpc::SslCredentials(tls));
}

}  // namespace embank
