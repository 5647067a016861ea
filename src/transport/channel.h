// gRPC between callers and servers of Embank, with or without TLS.

#pragma once

#include <memory>
#include <string>

#include "src/transport/credentials.h"

namespace grpc {
class Channel;
class ClientContext;
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace embank {

// Makes channels that share one reader of the TLS files. Thread-safe.
class Dialer {
 public:
  explicit Dialer(Credentials credentials);

  // A `fail_fast` channel soon gives up a server that hangs, since another can take over.
  std::shared_ptr<grpc::Channel> Dial(const std::string& address, bool fail_fast) const;
  // Adds the bearer token to a call's metadata.
  void AttachToken(grpc::ClientContext& context) const;

  const Credentials& credentials() const { return credentials_; }

 private:
  struct Grpc;

  Credentials credentials_;
  std::shared_ptr<const Grpc> grpc_;
};

// Without a `cert`, plain text. With a `ca`, callers must show a certificate from it.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const TlsFiles& tls);

// The call's bearer token, or empty if it has none. It lasts as long as the context.
absl::string_view TokenOf(const grpc::ServerContext& context);

}  // namespace embank
