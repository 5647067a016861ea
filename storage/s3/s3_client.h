// Makes requests of one bucket: repeats those that may yet succeed, and explains the others.

#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "storage/s3/s3_request.h"

namespace embank {

// The payload of an error that says that the object is archived.
inline constexpr absl::string_view kArchivedMark = "embank/archived";

// Thread-safe.
class S3Client {
 public:
  explicit S3Client(S3Settings settings) : settings_(std::move(settings)) {}

  // The key's URL, for messages.
  std::string Describe(const std::string& key) const;

  const S3Settings& settings() const { return settings_; }

  // The request must be safe to repeat. An error reads "cannot ACTION: ...", and has one of the
  // codes that s3_drive.h lists, or OutOfRange for a range that starts past the object's end.
  // Once a request has used up the time for retries, later ones get a single try until the service
  // answers again, so that an outage is waited for once and not for every file.
  absl::StatusOr<S3Reply> Send(const S3Request& request, absl::string_view action);

 private:
  // Fetches them anew once half of their life has passed.
  absl::StatusOr<S3Credentials> CurrentCredentials() ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<S3Reply> TryOnce(const S3Request& request);
  absl::Status Classify(const S3Request& request, const S3Credentials& credentials,
                        const S3Reply& reply) const;

  const S3Settings settings_;
  S3Http http_;
  std::atomic<bool> given_up_ = false;

  Mutex mu_;
  S3Credentials credentials_ ABSL_GUARDED_BY(mu_);
  absl::Time renew_at_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
};

}  // namespace embank
