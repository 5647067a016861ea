// A request to S3, and its signature (AWS Signature Version 4).

#pragma once

#include <map>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "storage/s3/s3_http.h"
#include "storage/s3/s3_settings.h"

namespace embank {

struct S3Request {
  std::string method;
  std::string key;                             // Empty for the bucket itself.
  std::map<std::string, std::string> query;    // Not yet percent-encoded.
  std::map<std::string, std::string> headers;  // Names are in lower case.
  absl::string_view body;
};

// NAME=VALUE&..., with the values percent-encoded.
std::string QueryString(const std::map<std::string, std::string>& fields);

// The signature covers the body, so that the server refuses one that was damaged on the way.
// A PUT also gets Content-MD5, without which a bucket with Object Lock takes no object or part.
// libcurl can sign too, but what it signs differs from one of its versions to the next.
// A bearer token takes the place of the signature.
HttpRequest Sign(const S3Request& request, const S3Settings& settings,
                 const S3Credentials& credentials, absl::Time now);

}  // namespace embank
