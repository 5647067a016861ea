// Carries requests over HTTP, once each.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "storage/base/mutex.h"

namespace embank {

struct HttpRequest {
  std::string method;
  std::string url;
  std::vector<std::string> header_lines;  // These hold credentials: keep them out of messages.
  absl::string_view body;
  bool may_stall = false;      // The server may be all but silent for minutes.
  bool without_proxy = false;  // For an address that is local to this machine or pod.
  std::string advice;          // What to do if there is no answer.
};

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

  // Any whole reply is a success. Unavailable: another try may work. An empty `ca_bundle` stands
  // for the system's.
  absl::StatusOr<S3Reply> Exchange(const HttpRequest& request, const std::string& ca_bundle);

 private:
  void* TakeHandle() ABSL_LOCKS_EXCLUDED(mu_);

  Mutex mu_;
  std::vector<void*> idle_handles_ ABSL_GUARDED_BY(mu_);  // libcurl's.
};

}  // namespace embank
