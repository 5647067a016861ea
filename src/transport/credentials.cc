#include "src/transport/credentials.h"

#include <memory>

#include "src/transport/tls_context.h"
#include "src/transport/tokens.h"
#include "storage/base/status.h"

namespace embank {
absl::Status TlsFiles::Check() const {
  if (cert.empty() != key.empty())
    return absl::InvalidArgumentError("--tls-cert and --tls-key go together; give both");
  if (ca.empty() && cert.empty()) return absl::OkStatus();
  return LoadTlsContext(*this).status();
}

absl::StatusOr<Credentials> LoadCredentials(const std::string& token_file, TlsFiles tls) {
  RETURN_IF_ERROR(tls.Check());
  if (tls.ca.empty() && !tls.cert.empty())
    return absl::InvalidArgumentError("--tls-cert needs --tls-ca, to check the server; give both");
  Credentials credentials{.tls = std::move(tls)};
  if (token_file.empty()) return credentials;
  ASSIGN_OR_RETURN(std::shared_ptr<TokenFile> file, TokenFile::Open(token_file));
  credentials.token = [file = std::move(file)] { return file->tokens()->front().secret; };
  return credentials;
}

}  // namespace embank
