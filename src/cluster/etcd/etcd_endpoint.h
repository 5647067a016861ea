// The connection to one of etcd's addresses.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "storage/base/mutex.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace embank {

// Resolves the host name again when the connection fails, because the address of a name such as a
// Kubernetes pod's can change. Thread-safe.
class EtcdEndpoint {
 public:
  // PEM text. Without a `ca`, the system's authorities are trusted.
  struct Tls {
    std::string ca;
    std::string cert;
    std::string key;
  };

  EtcdEndpoint(std::string address, std::optional<Tls> tls);

  const std::string& address() const { return address_; }
  std::shared_ptr<grpc::Channel> channel() const ABSL_LOCKS_EXCLUDED(mu_);

  // Waits a fraction of a second for a connection. It goes on connecting afterwards.
  bool Connect() ABSL_LOCKS_EXCLUDED(mu_);

  // Call this when a call has timed out. It reconnects, because the connection may lead to a
  // machine that is gone, which TCP would take minutes to notice.
  void NoteTimeout() ABSL_LOCKS_EXCLUDED(mu_);

  // Returns a refusal (see etcd_errors.h) if connecting fails because of TLS, and OK otherwise. May
  // take seconds.
  absl::Status DiagnoseTls() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  // Creates a new channel, which resolves the name again. Running calls keep the old channel.
  void Dial() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::string address_;
  const std::optional<Tls> tls_;

  mutable Mutex mu_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mu_);
  absl::Time dialed_at_ ABSL_GUARDED_BY(mu_);
  absl::Status diagnosis_ ABSL_GUARDED_BY(mu_);
  absl::Time diagnosed_at_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
