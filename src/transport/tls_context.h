// Reads TLS files into OpenSSL.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "src/transport/credentials.h"

struct ssl_ctx_st;

namespace embank {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Empty paths are left out. InvalidArgument: names the file that cannot be used.
absl::StatusOr<TlsContext> LoadTlsContext(const TlsFiles& files);

}  // namespace embank
