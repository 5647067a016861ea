// Where a bucket is, and the credentials for it.

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace embank {

// Either a key, with which requests are signed, or a token of Google's.
struct S3Credentials {
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;  // May be empty.
  std::string bearer_token;
  absl::Time expires = absl::InfiniteFuture();
};

struct S3Settings {
  enum class Source : uint8_t { kKey, kWebIdentity, kPodAgent, kGoogleMetadata, kGoogleFile };

  std::string service;  // "s3" or "gs".
  std::string bucket;
  std::string prefix;  // Empty, or ends with '/'.

  // A key's address is scheme://host, `bucket_path`, '/' and the key.
  std::string scheme;
  std::string host;  // With the port, if any.
  std::string bucket_path;

  std::string region;
  std::string ca_bundle;  // Empty for the system's.

  // Where the credentials come from. Each source uses only some of the fields after it.
  Source source = Source::kKey;
  S3Credentials key;
  std::string identity_url;
  std::string identity_file;
  std::string role;

  // What the user has to change to get other settings, for messages.
  struct {
    std::string region;
    std::string endpoint;
    std::string credentials;
  } names;

  absl::Duration retry_time;  // How long a request is repeated after its first failure.
};

// From an s3:// or gs:// URL and the variables that s3_drive.h lists.
absl::StatusOr<S3Settings> ReadS3Settings(const std::string& url);

}  // namespace embank
