#include "src/transport/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "src/transport/tls_context.h"
#include "storage/base/status.h"

namespace embank::lane {
namespace {

// Several records are read with one system call. An idle connection gives the buffer back.
constexpr size_t kReadAheadBytes = 64 << 10;

absl::Status TlsFailure() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return absl::UnavailableError(
      absl::StrCat("TLS has failed: ", reason != nullptr ? reason : "the connection broke"));
}

// A BIO that appends to the std::string which is its data.
const BIO_METHOD* AppendingBio() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "string");
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      static_cast<std::string*>(BIO_get_data(bio))->append(bytes, size);
      return size;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    return made;
  }();
  return method;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TlsSession>> TlsSession::OfCaller(int fd, const TlsFiles& files,
                                                                 const std::string& host) {
  std::unique_ptr<TlsSession> session(new TlsSession);
  const MutexLock lock(&session->mu_);
  RETURN_IF_ERROR(session->Start(fd, files));
  SSL_set_verify(session->ssl_, SSL_VERIFY_PEER, nullptr);
  SSL_set_hostflags(session->ssl_, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  // For an empty name OpenSSL would check none.
  if (host.empty() || SSL_set1_host(session->ssl_, host.c_str()) != 1) return TlsFailure();
  SSL_set_connect_state(session->ssl_);
  return session;
}

absl::StatusOr<std::unique_ptr<TlsSession>> TlsSession::OfServer(int fd, const TlsFiles& files) {
  std::unique_ptr<TlsSession> session(new TlsSession);
  const MutexLock lock(&session->mu_);
  RETURN_IF_ERROR(session->Start(fd, files));
  if (!files.ca.empty())
    SSL_set_verify(session->ssl_, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_set_accept_state(session->ssl_);
  return session;
}

absl::Status TlsSession::Start(int fd, const TlsFiles& files) {
  ASSIGN_OR_RETURN(const TlsContext context, LoadTlsContext(files));
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256");
  // Callers tend to put ChaCha20 before AES-128, though most processors have instructions for AES.
  SSL_CTX_set_options(context.get(), SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_clear_mode(context.get(), SSL_MODE_AUTO_RETRY);
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_default_read_buffer_len(context.get(), kReadAheadBytes);
  ssl_ = SSL_new(context.get());
  if (ssl_ == nullptr || SSL_set_rfd(ssl_, fd) != 1) return TlsFailure();
  BIO* const sink = BIO_new(AppendingBio());
  if (sink == nullptr) return TlsFailure();
  BIO_set_data(sink, &output_);
  BIO_set_init(sink, 1);
  SSL_set0_wbio(ssl_, sink);
  return absl::OkStatus();
}

TlsSession::~TlsSession() { SSL_free(ssl_); }

absl::Status TlsSession::Check(int result) const {
  if (result == 1 || SSL_get_error(ssl_, result) == SSL_ERROR_WANT_READ) return absl::OkStatus();
  return TlsFailure();
}

absl::StatusOr<bool> TlsSession::Handshake() {
  const MutexLock lock(&mu_);
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_);
  RETURN_IF_ERROR(Check(result));
  if (result != 1) return false;
  SSL_set_msg_callback(ssl_, [](int, int, int type, const void*, size_t, SSL*, void* seen) {
    if (type == SSL3_RT_HANDSHAKE) *static_cast<bool*>(seen) = true;
  });
  SSL_set_msg_callback_arg(ssl_, &has_late_handshake_);
  return true;
}

absl::StatusOr<size_t> TlsSession::Encrypt(absl::string_view bytes) {
  const MutexLock lock(&mu_);
  // Each record of 16 KiB grows by 22 bytes.
  output_.reserve(output_.size() + bytes.size() + bytes.size() / 512 + 32);
  if (size_t written = 0; SSL_write_ex(ssl_, bytes.data(), bytes.size(), &written) != 1)
    return TlsFailure();
  return output_.size();
}

std::string TlsSession::TakeOutput() {
  const MutexLock lock(&mu_);
  return std::exchange(output_, {});
}

absl::StatusOr<size_t> TlsSession::Decrypt(std::span<char> room) {
  const MutexLock lock(&mu_);
  ERR_clear_error();
  size_t filled = 0;
  RETURN_IF_ERROR(Check(SSL_read_ex(ssl_, room.data(), room.size(), &filled)));
  if (has_late_handshake_) return absl::UnavailableError("the other end has changed TLS's keys");
  return filled;
}

bool TlsSession::has_input() const {
  const MutexLock lock(&mu_);
  return SSL_has_pending(ssl_) == 1;
}

}  // namespace embank::lane
