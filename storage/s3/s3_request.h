// A request to S3, and its signature (AWS Signature Version 4).

#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "storage/s3/s3_settings.h"

namespace embank {

struct S3Request {
  std::string method;
  std::string key;                             // Empty for the bucket itself.
  std::map<std::string, std::string> query;    // Not yet percent-encoded.
  std::map<std::string, std::string> headers;  // Names are in lower case.
  absl::string_view body;
};

struct SignedS3Request {
  std::string url;
  std::vector<std::string> header_lines;  // These hold credentials: keep them out of messages.
};

// The signature covers the body, so that the server refuses one that was damaged on the way.
// A PUT also gets Content-MD5, without which a bucket with Object Lock takes no object or part.
// libcurl can sign too, but what it signs differs from one of its versions to the next.
SignedS3Request Sign(const S3Request& request, const S3Settings& settings, absl::Time now);

}  // namespace embank
