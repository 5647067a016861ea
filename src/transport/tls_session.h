// TLS 1.3 for one connection of the direct lane.

#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "src/transport/credentials.h"
#include "storage/base/mutex.h"

struct ssl_st;

namespace embank::lane {

// It never waits. It reads from the connection itself, but leaves the sending to its caller, who
// can then send many records with one system call. Errors are Unavailable. Thread-safe.
class TlsSession {
 public:
  // Both read the files now, so a new connection has the newest certificates. `fd` does not block,
  // and outlives the session. A caller accepts only a certificate for `host`. A server that has a
  // `ca` demands a certificate from its caller.
  static absl::StatusOr<std::unique_ptr<TlsSession>> OfCaller(int fd, const TlsFiles& files,
                                                              const std::string& host);
  static absl::StatusOr<std::unique_ptr<TlsSession>> OfServer(int fd, const TlsFiles& files);

  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  // Takes the handshake as far as what has arrived allows, and returns whether it is complete.
  absl::StatusOr<bool> Handshake() ABSL_LOCKS_EXCLUDED(mu_);

  // Adds to the output, and returns the size of that.
  absl::StatusOr<size_t> Encrypt(absl::string_view bytes) ABSL_LOCKS_EXCLUDED(mu_);

  // What Handshake and Encrypt have left to be sent. It must be sent in the order taken.
  std::string TakeOutput() ABSL_LOCKS_EXCLUDED(mu_);

  // Fills the start of `room`, and returns with how many bytes. Zero: more have to arrive first.
  // A handshake message, such as a key update, is an error, since an endless series of those would
  // keep a thread busy past every deadline.
  absl::StatusOr<size_t> Decrypt(std::span<char> room) ABSL_LOCKS_EXCLUDED(mu_);

  // Whether it has read bytes from the connection that Decrypt has not returned yet.
  bool has_input() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  TlsSession() = default;

  absl::Status Start(int fd, const TlsFiles& files) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Judges the result of one of OpenSSL's calls. Having to wait for input is no error.
  absl::Status Check(int result) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  mutable Mutex mu_;
  ssl_st* ssl_ ABSL_GUARDED_BY(mu_) = nullptr;
  std::string output_ ABSL_GUARDED_BY(mu_);
  bool has_late_handshake_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank::lane
