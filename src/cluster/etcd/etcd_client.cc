#include "src/cluster/etcd/etcd_client.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <atomic>
#include <deque>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "embank/peer/etcd.grpc.pb.h"
#include "src/cluster/etcd/etcd_endpoint.h"
#include "src/cluster/etcd/etcd_errors.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

namespace pb = etcdserverpb;

constexpr absl::Duration kCallTimeout = absl::Seconds(3);
constexpr absl::Duration kVersionTimeout = absl::Seconds(1);
constexpr absl::Duration kLoginPause = absl::Seconds(1);
// etcd limits keepalive pings, so only this timeout ends a watch on a member that hangs.
constexpr absl::Duration kLongestWatch = absl::Seconds(10);

absl::StatusOr<std::string> ReadFileOfFlag(absl::string_view flag, const std::string& path) {
  if (path.empty()) return "";
  const auto file = OpenLocalFile(path);
  if (!file.ok())
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", file.status().message()));
  std::string text((*file)->size(), '\0');
  RETURN_IF_ERROR((*file)->Read(0, text));
  return text;
}

// A byte order mark, and the line breaks that end the file, are no part of the password.
absl::StatusOr<std::string> ReadEtcdPassword(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFileOfFlag("--etcd-password-file", path));
  absl::string_view password = absl::StripPrefix(text, "\xEF\xBB\xBF");
  password = password.substr(0, password.find_last_not_of("\r\n") + 1);
  if (!password.empty()) return std::string(password);
  return absl::InvalidArgumentError(
      absl::StrFormat("--etcd-password-file: %s is empty; put the user's password in it", path));
}

bool OnlyReads(const pb::TxnRequest& request) {
  return std::ranges::all_of(request.success(), &pb::RequestOp::has_range) &&
         std::ranges::all_of(request.failure(), &pb::RequestOp::has_range);
}

class GrpcEtcdClient final : public EtcdClient {
 public:
  GrpcEtcdClient(EtcdOptions options, const std::optional<EtcdEndpoint::Tls>& tls)
      : options_(std::move(options)) {
    for (const std::string& address : options_.endpoints) endpoints_.emplace_back(address, tls);
  }

  absl::Status CheckVersions() override {
    for (EtcdEndpoint& endpoint : endpoints_) {
      if (!endpoint.Connect()) continue;
      pb::StatusResponse response;
      const grpc::Status told =
          Send(endpoint, login().token, kVersionTimeout, [&](const auto& channel, auto& context) {
            return pb::Maintenance::Stub(channel).Status(&context, {}, &response);
          });
      if (told.ok()) RETURN_IF_ERROR(CheckEtcdVersion(endpoint.address(), response.version()));
    }
    return absl::OkStatus();
  }

  absl::Status Transact(const pb::TxnRequest& request, pb::TxnResponse& response) override {
    for (size_t tries = OnlyReads(request) ? endpoints_.size() : 1;; --tries) {
      absl::Status outcome = TransactOnce(request, response, kCallTimeout);
      if (outcome.ok() || IsEtcdRefusal(outcome) || tries == 1) return outcome;
    }
  }

  absl::Status TransactOnce(const pb::TxnRequest& request, pb::TxnResponse& response,
                            absl::Duration timeout) override {
    return Call(timeout, [&](const auto& channel, grpc::ClientContext& context) {
      return pb::KV::Stub(channel).Txn(&context, request, &response);
    });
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

  absl::StatusOr<absl::Duration> TimeLeft(int64_t lease, absl::Duration timeout) override {
    pb::LeaseRequest request;
    request.set_id(lease);
    pb::LeaseResponse response;
    RETURN_IF_ERROR(Call(timeout, [&](const auto& channel, grpc::ClientContext& context) {
      return pb::Lease::Stub(channel).LeaseTimeToLive(&context, request, &response);
    }));
    return absl::Seconds(std::max<int64_t>(response.ttl(), 0));
  }

  // A watch whose token is rejected just ends. The reads that run alongside it fetch a new token.
  void Watch(const std::string& first, const std::string& end,
             absl::FunctionRef<void()> on_change) override {
    pb::WatchRequest request;
    request.mutable_create()->set_key(first);
    request.mutable_create()->set_range_end(end);
    Call(kLongestWatch, [&](const auto& channel, grpc::ClientContext& context) {
      if (!SetWatch(&context)) return grpc::Status::OK;
      const auto stream = pb::Watch::Stub(channel).Watch(&context);
      stream->Write(request);
      for (pb::WatchResponse news; stream->Read(&news) && !news.canceled();) on_change();
      context.TryCancel();
      stream->Finish();
      SetWatch(nullptr);
      return grpc::Status::OK;
    }).IgnoreError();
  }

  void StopWatching() override {
    const MutexLock lock(&mu_);
    stopped_ = true;
    if (watch_ != nullptr) watch_->TryCancel();
  }

 private:
  using Caller =
      absl::FunctionRef<grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)>;
  // The last attempt to log in.
  struct Login {
    uint64_t number = 0;  // Zero before the first.
    absl::Time time;
    absl::Status outcome;
    // From the last successful login. Empty if etcd has authentication turned off.
    std::string token;
  };

  absl::Status Call(absl::Duration timeout, Caller call) {
    // Nothing has been sent yet, so even a write can go to another endpoint.
    size_t index = current_;
    size_t failures = 0;
    for (; failures < endpoints_.size() && !endpoints_[index].Connect(); ++failures)
      index = (index + 1) % endpoints_.size();
    current_ = index;
    EtcdEndpoint& endpoint = endpoints_[index];
    absl::Status outcome = CallAsUser(endpoint, timeout, call);
    if (outcome.ok() || IsEtcdRefusal(outcome)) return outcome;
    current_ = (index + 1) % endpoints_.size();
    if (failures == endpoints_.size()) RETURN_IF_ERROR(endpoint.DiagnoseTls());
    return outcome;
  }

  absl::Status CallAsUser(EtcdEndpoint& endpoint, absl::Duration timeout, Caller call) {
    const bool has_user = !options_.user.empty();
    Login used = login();
    // The login comes first, because etcd would run a call without a token as the user that the
    // client certificate names.
    if (has_user && used.token.empty() && (used.number == 0 || !used.outcome.ok())) {
      ASSIGN_OR_RETURN(used, LogIn(endpoint, used));
    }
    grpc::Status status = Send(endpoint, used.token, timeout, call);
    if (has_user && EtcdWantsLogin(status, !used.token.empty())) {
      ASSIGN_OR_RETURN(used, LogIn(endpoint, used));
      status = Send(endpoint, used.token, timeout, call);
    } else if (!used.token.empty() && status.error_code() == grpc::DEADLINE_EXCEEDED &&
               timeout >= kCallTimeout && endpoint.Connect()) {
      // If etcd was restored to a state from before the token was issued, it hangs instead of
      // rejecting the token.
      LogIn(endpoint, used).IgnoreError();
    }
    return EtcdStatusOf(status, endpoint.address(), options_);
  }

  static grpc::Status Send(EtcdEndpoint& endpoint, const std::string& token, absl::Duration timeout,
                           Caller call) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(Now() + timeout));
    context.AddMetadata("hasleader", "true");  // A member that is cut off fails the call at once.
    if (!token.empty()) context.AddMetadata("token", token);
    grpc::Status status = call(endpoint.channel(), context);
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) endpoint.NoteTimeout();
    return status;
  }

  // Logs in again, unless another thread has already replaced `stale`. Checking a password is
  // expensive for etcd, so after a refusal this returns the same error for kLoginPause.
  absl::StatusOr<Login> LogIn(EtcdEndpoint& endpoint, const Login& stale)
      ABSL_LOCKS_EXCLUDED(login_mu_, mu_) {
    const MutexLock login_lock(&login_mu_);
    Login last = login();
    const bool refused = IsEtcdRefusal(last.outcome) && Now() < last.time + kLoginPause;
    if (last.number == stale.number && !refused) {
      const absl::StatusOr<std::string> token = Authenticate(endpoint);
      last = {last.number + 1, Now(), token.status(), token.value_or(last.token)};
      const MutexLock lock(&mu_);
      login_ = last;
    }
    RETURN_IF_ERROR(last.outcome);
    return last;
  }

  absl::StatusOr<std::string> Authenticate(EtcdEndpoint& endpoint) {
    const absl::StatusOr<std::string> password = ReadEtcdPassword(options_.password_file);
    if (!password.ok()) return EtcdRefusal(password.status().message());
    pb::AuthenticateRequest request;
    request.set_name(options_.user);
    request.set_password(*password);
    pb::AuthenticateResponse response;
    const grpc::Status status =
        Send(endpoint, "", kCallTimeout, [&](const auto& channel, grpc::ClientContext& context) {
          return pb::Auth::Stub(channel).Authenticate(&context, request, &response);
        });
    if (EtcdHasNoUsers(status)) return "";
    RETURN_IF_ERROR(EtcdStatusOf(status, endpoint.address(), options_));
    return response.token();
  }

  Login login() const ABSL_LOCKS_EXCLUDED(mu_) {
    const MutexLock lock(&mu_);
    return login_;
  }

  // False once watching has been stopped.
  bool SetWatch(grpc::ClientContext* context) {
    const MutexLock lock(&mu_);
    watch_ = stopped_ ? nullptr : context;
    return !stopped_;
  }

  const EtcdOptions options_;
  std::deque<EtcdEndpoint> endpoints_;
  std::atomic<size_t> current_ = 0;
  Mutex login_mu_ ABSL_ACQUIRED_BEFORE(mu_);  // Held while logging in.
  mutable Mutex mu_;
  Login login_ ABSL_GUARDED_BY(mu_);
  grpc::ClientContext* watch_ ABSL_GUARDED_BY(mu_) = nullptr;
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<EtcdClient>> EtcdClient::Make(const EtcdOptions& options) {
  EtcdEndpoint::Tls tls;
  ASSIGN_OR_RETURN(tls.ca, ReadFileOfFlag("--etcd-ca", options.ca_file));
  ASSIGN_OR_RETURN(tls.cert, ReadFileOfFlag("--etcd-cert", options.cert_file));
  ASSIGN_OR_RETURN(tls.key, ReadFileOfFlag("--etcd-key", options.key_file));
  if (tls.cert.empty() != tls.key.empty()) {
    return absl::InvalidArgumentError(
        "only one of --etcd-cert and --etcd-key has contents; give both or neither");
  }
  if (options.user.empty() != options.password_file.empty()) {
    return absl::InvalidArgumentError(
        "only one of --etcd-user and --etcd-password-file is given; give both or neither");
  }
  if (!options.user.empty()) RETURN_IF_ERROR(ReadEtcdPassword(options.password_file).status());
  for (const std::string& endpoint : options.endpoints) {
    if (endpoint.find(':') == std::string::npos || endpoint.find('/') != std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--etcd has '%s'; give HOST:PORT, and for TLS --etcd-ca", endpoint));
    }
  }
  const bool plain = options.ca_file.empty() && options.cert_file.empty();
  return std::make_shared<GrpcEtcdClient>(options, plain ? std::nullopt : std::optional(tls));
}

}  // namespace embank
