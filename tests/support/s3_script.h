// A server on loopback that gives prepared answers, for the faults that a real one will not make.

#pragma once

#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"

struct mg_connection;
struct mg_context;

namespace embank {

class S3Script {
 public:
  struct Answer {
    int status = 200;  // With 0, the connection is closed instead.
    std::string body;
    std::string header_lines = "ETag: \"tag\"\r\n";
  };

  S3Script();
  S3Script(const S3Script&) = delete;
  S3Script& operator=(const S3Script&) = delete;
  ~S3Script();

  std::string endpoint() const;

  // Starts afresh. Requests after the last answer get a 400.
  void Play(std::vector<Answer> answers);

  // Such as "POST /bucket/key?uploads=".
  std::vector<std::string> requests() const;

 private:
  int Serve(mg_connection* connection);

  mg_context* server_ = nullptr;
  mutable absl::Mutex mu_;
  std::vector<Answer> answers_ ABSL_GUARDED_BY(mu_);
  std::vector<std::string> requests_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
