#include "src/transport/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>

#include "absl/strings/str_format.h"

namespace embank {
namespace {

absl::Status Unusable(absl::string_view flag, const std::string& path, absl::string_view wanted) {
  const unsigned long error = ERR_peek_error();
  const char* reason = ERR_SYSTEM_ERROR(error) ? strerrordesc_np(ERR_GET_REASON(error))
                                               : ERR_reason_error_string(error);
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrFormat("%s %s: %s; give a PEM file with %s", flag,
                                                    path, reason != nullptr ? reason : "unusable",
                                                    wanted));
}

}  // namespace

absl::StatusOr<TlsContext> LoadTlsContext(const TlsFiles& files) {
  const auto& [ca, cert, key] = files;
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  // Without this callback, OpenSSL would prompt on the terminal for an encrypted key's passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (!ca.empty() && SSL_CTX_load_verify_file(context.get(), ca.c_str()) != 1)
    return Unusable("--tls-ca", ca, "the certificates of authorities");
  if (cert.empty()) return context;
  if (SSL_CTX_use_certificate_chain_file(context.get(), cert.c_str()) != 1)
    return Unusable("--tls-cert", cert, "a certificate and its chain");
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return Unusable("--tls-key", key, "that certificate's key, and no passphrase");
  }
  return context;
}

}  // namespace embank
