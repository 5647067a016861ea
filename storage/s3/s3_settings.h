// Where a bucket is, and the credentials for it.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace embank {

struct S3Settings {
  std::string bucket;
  std::string prefix;  // Empty, or ends with '/'.

  // A key's address is scheme://host, `bucket_path`, '/' and the key.
  std::string scheme;
  std::string host;  // With the port, if any.
  std::string bucket_path;

  std::string region;
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;  // May be empty.
  std::string ca_bundle;      // Empty for the system's.

  absl::Duration retry_time;  // How long a request is repeated after its first failure.
};

// From an s3:// URL and the variables that s3_drive.h lists.
absl::StatusOr<S3Settings> ReadS3Settings(const std::string& url);

}  // namespace embank
