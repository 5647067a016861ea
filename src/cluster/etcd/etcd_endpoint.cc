#include "src/cluster/etcd/etcd_endpoint.h"

#include <curl/curl.h>
#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "src/cluster/etcd/etcd_errors.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Milliseconds(300);
constexpr absl::Duration kRedialPause = absl::Seconds(1);
constexpr absl::Duration kDiagnosisPause = absl::Seconds(2);
constexpr long kProbeTimeoutMs = 1000;

struct HttpProbe {
  CURLcode code = CURLE_FAILED_INIT;
  std::string error;
};

// gRPC does not report why a TLS handshake has failed, but libcurl does, and etcd also speaks HTTP
// on its port.
HttpProbe ProbeOverHttp(const std::string& address, std::optional<EtcdEndpoint::Tls> tls,
                        long versions = CURL_SSLVERSION_DEFAULT) {
  [[maybe_unused]] static const CURLcode once = curl_global_init(CURL_GLOBAL_ALL);
  std::array<char, CURL_ERROR_SIZE> error = {};
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) return {};
  const std::string url = absl::StrCat(tls ? "https://" : "http://", address, "/version");
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, kProbeTimeoutMs);
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(curl, CURLOPT_SSLVERSION, versions);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, error.data());
  curl_easy_setopt(
      curl, CURLOPT_WRITEFUNCTION, +[](char*, size_t, size_t bytes, void*) { return bytes; });
  const auto set_pem = [&](CURLoption option, std::string& pem) {
    curl_blob blob = {pem.data(), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) curl_easy_setopt(curl, option, &blob);
  };
  if (tls) {
    set_pem(CURLOPT_CAINFO_BLOB, tls->ca);
    set_pem(CURLOPT_SSLCERT_BLOB, tls->cert);
    set_pem(CURLOPT_SSLKEY_BLOB, tls->key);
    if (!tls->ca.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  const CURLcode code = curl_easy_perform(curl);
  return {code, error.data()};
}

// Whether the other end has sent one of TLS's alerts about certificates.
bool RejectsCertificate(const HttpProbe& probe) {
  return absl::StrContains(probe.error, " alert ") &&
         (absl::StrContains(probe.error, "certificate") ||
          absl::StrContains(probe.error, "unknown ca"));
}

absl::Status FindTlsRefusal(const std::string& address,
                            const std::optional<EtcdEndpoint::Tls>& tls) {
  const EtcdEndpoint::Tls offered = tls.value_or(EtcdEndpoint::Tls());
  HttpProbe probe = ProbeOverHttp(address, offered);
  // TLS 1.3 rejects a certificate only after the handshake, so the request can meet a closed
  // connection before the alert is read. TLS 1.2 does so within the handshake.
  if ((probe.code == CURLE_SEND_ERROR || probe.code == CURLE_RECV_ERROR) &&
      !RejectsCertificate(probe)) {
    HttpProbe older = ProbeOverHttp(address, offered, CURL_SSLVERSION_MAX_TLSv1_2);
    if (RejectsCertificate(older)) probe = std::move(older);
  }
  const auto refusal = [&](absl::string_view reason, absl::string_view remedy) {
    return EtcdRefusal(
        absl::StrFormat("TLS with etcd at %s fails: %s; %s", address, reason, remedy));
  };
  const bool untrusted = probe.code == CURLE_PEER_FAILED_VERIFICATION;
  if (!tls) {
    return probe.code == CURLE_OK || untrusted || RejectsCertificate(probe)
               ? refusal("it speaks TLS, and this server does not", "give --etcd-ca")
               : absl::OkStatus();
  }
  if (untrusted) {
    return refusal(
        probe.error,
        "give its authority in --etcd-ca, and in --etcd a name that its certificate has");
  }
  if (RejectsCertificate(probe))
    return refusal(probe.error, "give an --etcd-cert and --etcd-key that it trusts");
  if (probe.code == CURLE_SSL_CERTPROBLEM || probe.code == CURLE_SSL_CACERT_BADFILE)
    return refusal(probe.error, "check the files of --etcd-ca, --etcd-cert and --etcd-key");
  if (probe.code == CURLE_SSL_CONNECT_ERROR &&
      ProbeOverHttp(address, std::nullopt).code == CURLE_OK)
    return refusal("it speaks plain text", "leave out --etcd-ca, --etcd-cert and --etcd-key");
  return absl::OkStatus();
}

}  // namespace

EtcdEndpoint::EtcdEndpoint(std::string address, std::optional<Tls> tls)
    : address_(std::move(address)), tls_(std::move(tls)) {
  const MutexLock lock(&mu_);
  Dial();
}

void EtcdEndpoint::Dial() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 250);
  // Despite its name, this is the time that connecting may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 250);
  channel_ = grpc::CreateCustomChannel(address_,
                                       tls_ ? grpc::SslCredentials({.pem_root_certs = tls_->ca,
                                                                    .pem_private_key = tls_->key,
                                                                    .pem_cert_chain = tls_->cert})
                                            : grpc::InsecureChannelCredentials(),
                                       arguments);
  dialed_at_ = Now();
}

std::shared_ptr<grpc::Channel> EtcdEndpoint::channel() const {
  const MutexLock lock(&mu_);
  return channel_;
}

bool EtcdEndpoint::Connect() {
  {
    // The channel is replaced in two cases. An idle channel would first try the address that it had
    // resolved when its connection broke. A channel whose name did not resolve waits for up to two
    // minutes before it tries again, and no channel argument shortens that.
    const MutexLock lock(&mu_);
    const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/false);
    if ((state == GRPC_CHANNEL_IDLE || state == GRPC_CHANNEL_TRANSIENT_FAILURE) &&
        Now() > dialed_at_ + kRedialPause)
      Dial();
  }
  return channel()->WaitForConnected(absl::ToChronoTime(Now() + kConnectTimeout));
}

void EtcdEndpoint::NoteTimeout() {
  const MutexLock lock(&mu_);
  if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY &&
      Now() > dialed_at_ + kRedialPause)
    Dial();
}

absl::Status EtcdEndpoint::DiagnoseTls() {
  {
    const MutexLock lock(&mu_);
    if (Now() < diagnosed_at_ + kDiagnosisPause ||
        channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE)
      return diagnosis_;
    diagnosed_at_ = Now();
  }
  absl::Status found = FindTlsRefusal(address_, tls_);
  const MutexLock lock(&mu_);
  diagnosis_ = found;
  return found;
}

}  // namespace embank
