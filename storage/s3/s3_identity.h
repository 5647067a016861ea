// Obtains the short-lived credentials of a workload or of a Google account.

#pragma once

#include "absl/status/statusor.h"
#include "storage/s3/s3_http.h"
#include "storage/s3/s3_settings.h"

namespace embank {

// Asks the source that the settings name, once. Files with tokens are read anew each time, since
// Kubernetes replaces them. Unavailable: another try may work. PermissionDenied: it has refused.
absl::StatusOr<S3Credentials> FetchCredentials(const S3Settings& settings, S3Http& http);

}  // namespace embank
