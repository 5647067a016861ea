// Carries signed requests over HTTP, once each.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/base/mutex.h"
#include "storage/s3/s3_request.h"

namespace embank {

struct S3Reply {
  // Empty if there is none. `name` is in lower case.
  std::string Header(const std::string& name) const;

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

// Keeps connections open between requests, and follows no redirection. Thread-safe.
class S3Http {
 public:
  S3Http();
  S3Http(const S3Http&) = delete;
  S3Http& operator=(const S3Http&) = delete;
  ~S3Http();

  // Any whole reply is a success. Unavailable: another try may work.
  absl::StatusOr<S3Reply> Exchange(const S3Request& request, const S3Settings& settings);

 private:
  void* TakeHandle() ABSL_LOCKS_EXCLUDED(mu_);

  Mutex mu_;
  std::vector<void*> idle_handles_ ABSL_GUARDED_BY(mu_);  // libcurl's.
};

}  // namespace embank
