#include "src/transport/channel.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server_context.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace embank {
namespace {

namespace api = grpc::experimental;

constexpr char kTokenKey[] = "authorization";
constexpr absl::string_view kTokenScheme = "Bearer ";
constexpr unsigned kRereadSeconds = 1;
constexpr int kLargestAnswerBytes = 256 << 20;

std::shared_ptr<api::CertificateProviderInterface> WatcherOf(const TlsFiles& files) {
  return std::make_shared<api::FileWatcherCertificateProvider>(files.key, files.cert, files.ca,
                                                               kRereadSeconds);
}

std::shared_ptr<grpc::ChannelCredentials> ChannelCredentialsOf(const TlsFiles& files) {
  if (files.ca.empty()) return grpc::InsecureChannelCredentials();
  api::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(WatcherOf(files));
  options.watch_root_certs();
  if (!files.cert.empty()) options.watch_identity_key_cert_pairs();
  return api::TlsCredentials(options);
}

}  // namespace

struct Dialer::Grpc {
  std::shared_ptr<grpc::ChannelCredentials> credentials;
};

Dialer::Dialer(Credentials credentials)
    : credentials_(std::move(credentials)),
      grpc_(std::make_shared<const Grpc>(ChannelCredentialsOf(credentials_.tls))) {}

std::shared_ptr<grpc::Channel> Dialer::Dial(const std::string& address, bool fail_fast) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestAnswerBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A restarted server is found within a fraction of a second, not gRPC's two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 250);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1'000);  // It may have moved.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, fail_fast ? 1'000 : 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (fail_fast) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3'000);
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2'000);  // How long connecting may take.
  }
  return grpc::CreateCustomChannel(address, grpc_->credentials, arguments);
}

void Dialer::AttachToken(grpc::ClientContext& context) const {
  if (const std::string token = credentials_.token(); !token.empty())
    context.AddMetadata(kTokenKey, absl::StrCat(kTokenScheme, token));
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const TlsFiles& tls) {
  if (tls.cert.empty()) return grpc::InsecureServerCredentials();
  api::TlsServerCredentialsOptions options(WatcherOf(tls));
  options.watch_identity_key_cert_pairs();
  if (!tls.ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return api::TlsServerCredentials(options);
}

absl::string_view TokenOf(const grpc::ServerContext& context) {
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) return {};
  const absl::string_view value(found->second.data(), found->second.size());
  return absl::StartsWithIgnoreCase(value, kTokenScheme) ? value.substr(kTokenScheme.size()) : "";
}

}  // namespace embank
