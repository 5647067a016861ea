// Makes requests of one bucket: repeats those that may yet succeed, and explains the others.

#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "storage/s3/s3_http.h"

namespace embank {

// Thread-safe.
class S3Client {
 public:
  explicit S3Client(S3Settings settings) : settings_(std::move(settings)) {}

  // The key's s3:// URL, for messages.
  std::string Describe(const std::string& key) const;

  // The request must be safe to repeat. An error reads "cannot ACTION: ...", and has one of the
  // codes that s3_drive.h lists, or OutOfRange for a range that starts past the object's end.
  absl::StatusOr<S3Reply> Send(const S3Request& request, absl::string_view action);

 private:
  absl::Status Judge(const S3Request& request, const S3Reply& reply) const;

  const S3Settings settings_;
  S3Http http_;
};

}  // namespace embank
