// The tokens and TLS files with which the ends of a connection authenticate each other.

#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace embank {

// The paths of PEM files, which are read again when they change.
struct TlsFiles {
  std::string ca;    // The authorities that may sign the other end's certificate.
  std::string cert;  // This end's own chain. Goes with `key`.
  std::string key;

  // InvalidArgument: names the file that cannot be used.
  absl::Status Check() const;
};

// A caller's credentials.
struct Credentials {
  // Is asked for the bearer token before each call. Empty: there is none.
  std::function<std::string()> token = [] { return std::string(); };
  TlsFiles tls;  // With a `ca`, the caller speaks TLS.
};

// Empty paths are left out. The token is the file's first, and follows changes to the file.
absl::StatusOr<Credentials> LoadCredentials(const std::string& token_file, TlsFiles tls);

}  // namespace embank
