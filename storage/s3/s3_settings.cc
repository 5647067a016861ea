#include "storage/s3/s3_settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "storage/base/status.h"

namespace embank {
namespace {

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

bool IsAlphanumericOr(absl::string_view others, absl::string_view text) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || absl::StrContains(others, c); });
}

absl::Status ReadUrl(const std::string& url, S3Settings& settings) {
  // A malformed URL may hold a password, so that is not repeated.
  absl::Status malformed = absl::InvalidArgumentError(
      absl::StrCat(absl::StrContains(url, '@') ? "the URL" : "'" + url + "'",
                   " names no place in S3: write s3://BUCKET or s3://BUCKET/PREFIX"));
  absl::string_view rest = url;
  if (!absl::ConsumePrefix(&rest, "s3://")) return malformed;
  const absl::string_view bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty() || bucket[0] == '.' || !IsAlphanumericOr("-._", bucket)) return malformed;
  settings.bucket = std::string(bucket);
  for (const absl::string_view part :
       absl::StrSplit(rest.substr(bucket.size()), '/', absl::SkipEmpty())) {
    if (part == "." || part == "..") return malformed;
    absl::StrAppend(&settings.prefix, part, "/");
  }
  return absl::OkStatus();
}

absl::Status ReadCredentials(S3Settings& settings) {
  for (const auto& [name, value] : {std::pair("AWS_ACCESS_KEY_ID", &settings.access_key_id),
                                    std::pair("AWS_SECRET_ACCESS_KEY", &settings.secret_access_key),
                                    std::pair("AWS_SESSION_TOKEN", &settings.session_token)}) {
    *value = Variable(name);
    if (value->empty() && value != &settings.session_token) {
      return absl::FailedPreconditionError(absl::StrCat(
          "there are no credentials for s3://", settings.bucket, ", since ", name,
          " is not set: export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (profiles and instance "
          "roles are not read)"));
    }
    if (std::ranges::any_of(*value, absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " holds a line break or another control character: remove it"));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadRetryTime(S3Settings& settings) {
  const std::string text = Variable("EMBANK_S3_RETRY_SECONDS", "120");
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds >= 0) {
    settings.retry_time = absl::Seconds(seconds);
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("EMBANK_S3_RETRY_SECONDS is '", text, "': set it to a number, zero or more"));
}

void UseAmazon(S3Settings& settings) {
  settings.scheme = "https";
  settings.host = absl::StrCat("s3.", settings.region, ".amazonaws.com",
                               absl::StartsWith(settings.region, "cn-") ? ".cn" : "");
  // Amazon's certificates cover a bucket's own host only if its name is one plain label.
  if (IsAlphanumericOr("-", settings.bucket) &&
      std::ranges::none_of(settings.bucket, absl::ascii_isupper)) {
    settings.host = absl::StrCat(settings.bucket, ".", settings.host);
  } else {
    settings.bucket_path = "/" + settings.bucket;
  }
}

absl::Status UseEndpoint(absl::string_view endpoint, S3Settings& settings) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(endpoint, absl::MaxSplits("://", 1));
  const absl::string_view host = parts.second.substr(0, parts.second.find('/'));
  const absl::string_view path = absl::StripSuffix(parts.second.substr(host.size()), "/");
  if ((parts.first != "http" && parts.first != "https") || host.empty() ||
      !IsAlphanumericOr("-._:[]", host) || !IsAlphanumericOr("-._~/", path)) {
    return absl::InvalidArgumentError(
        "AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL is malformed: write https://HOST[:PORT] or "
        "http://HOST[:PORT], without a user or a password");
  }
  settings.scheme = std::string(parts.first);
  settings.host = std::string(host);
  settings.bucket_path = absl::StrCat(path, "/", settings.bucket);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<S3Settings> ReadS3Settings(const std::string& url) {
  S3Settings settings;
  RETURN_IF_ERROR(ReadUrl(url, settings));
  RETURN_IF_ERROR(ReadCredentials(settings));
  RETURN_IF_ERROR(ReadRetryTime(settings));
  settings.ca_bundle = Variable("AWS_CA_BUNDLE");
  settings.region = Variable("AWS_REGION", Variable("AWS_DEFAULT_REGION", "us-east-1"));
  if (!IsAlphanumericOr("-_", settings.region)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", settings.region, "' is not a region: set AWS_REGION to one such as us-east-1"));
  }
  const std::string endpoint = Variable("AWS_ENDPOINT_URL_S3", Variable("AWS_ENDPOINT_URL"));
  if (endpoint.empty()) {
    UseAmazon(settings);
  } else {
    RETURN_IF_ERROR(UseEndpoint(endpoint, settings));
  }
  return settings;
}

}  // namespace embank
