#include "storage/s3/s3_settings.h"

#include <algorithm>
#include <cstdlib>
#include <map>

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

// The settings in a URL's query, by name.
using UrlSettings = std::map<std::string, std::string>;

std::string Label(const S3Settings& settings) {
  return absl::StrCat(settings.service, "://", settings.bucket);
}

absl::Status ReadPlace(const std::string& url, S3Settings& settings) {
  // A malformed URL may hold a password, so that is not repeated.
  absl::Status malformed = absl::InvalidArgumentError(
      absl::StrCat(absl::StrContains(url, '@') ? "the URL" : "'" + url + "'",
                   " names no place in a bucket: write s3://BUCKET[/PREFIX] or "
                   "gs://BUCKET[/PREFIX]"));
  absl::string_view rest = url;
  if (!absl::ConsumePrefix(&rest, "s3://") && !absl::ConsumePrefix(&rest, "gs://"))
    return malformed;
  settings.service = url.substr(0, url.find(':'));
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

absl::StatusOr<UrlSettings> ReadQuery(absl::string_view query, const S3Settings& settings) {
  UrlSettings given;
  for (const absl::string_view item : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const auto& [name, value] =
        std::pair<std::string, std::string>(absl::StrSplit(item, absl::MaxSplits('=', 1)));
    const bool known = name == "region" || name == "endpoint" ||
                       (name == "key" && IsAlphanumericOr("_", value)) ||
                       (name == "identity" && value == "workload");
    if (!known || value.empty() || !given.emplace(name, value).second ||
        (given.contains("key") && given.contains("identity"))) {
      return absl::InvalidArgumentError(absl::StrCat(
          Label(settings), " cannot have its setting '", name,
          "': give region=REGION, endpoint=URL, and key=NAME or identity=workload, once each"));
    }
  }
  return given;
}

// Reads the variables that start with `name`.
absl::Status ReadKey(const std::string& name, S3Settings& settings) {
  S3Credentials& key = settings.key;
  const std::string id = name + "_ACCESS_KEY_ID";
  const std::string secret = name + "_SECRET_ACCESS_KEY";
  const std::string token = name + "_SESSION_TOKEN";
  settings.names.credentials = absl::StrCat(id, ", ", secret, " and ", token);
  for (const auto& [variable, value] :
       {std::pair(id, &key.access_key_id), std::pair(secret, &key.secret_access_key),
        std::pair(token, &key.session_token)}) {
    *value = Variable(variable.c_str());
    if (value->empty() && variable != token) {
      return absl::FailedPreconditionError(
          absl::StrCat("there are no credentials for ", Label(settings), ", since ", variable,
                       " is not set: export ", id, " and ", secret,
                       name == "GCS" ? " or GOOGLE_APPLICATION_CREDENTIALS" : "",
                       ", or add ?identity=workload to the location (profiles are not read)"));
    }
    if (std::ranges::any_of(*value, absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(
          absl::StrCat(variable, " holds a line break or another control character: remove it"));
    }
  }
  return absl::OkStatus();
}

std::string AmazonHost(absl::string_view service, const std::string& region) {
  return absl::StrCat(service, ".", region, ".amazonaws.com",
                      absl::StartsWith(region, "cn-") ? ".cn" : "");
}

absl::Status UseWorkloadIdentity(S3Settings& settings) {
  using enum S3Settings::Source;
  if (settings.service == "gs") {
    settings.source = kGoogleMetadata;
    settings.identity_url =
        absl::StrCat("http://", Variable("GCE_METADATA_HOST", "metadata.google.internal"),
                     "/computeMetadata/v1/instance/service-accounts/default/token");
    settings.names.credentials = "the service account of this pod or machine";
    return absl::OkStatus();
  }
  constexpr char kOfRole[] = "AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN";
  constexpr char kOfAgent[] =
      "AWS_CONTAINER_CREDENTIALS_FULL_URI and AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
  settings.role = Variable("AWS_ROLE_ARN");
  settings.identity_file = Variable("AWS_WEB_IDENTITY_TOKEN_FILE");
  if (!settings.role.empty() && !settings.identity_file.empty()) {
    settings.source = kWebIdentity;
    settings.identity_url =
        Variable("AWS_ENDPOINT_URL_STS",
                 Variable("AWS_ENDPOINT_URL", "https://" + AmazonHost("sts", settings.region)));
    settings.names.credentials = kOfRole;
    return absl::OkStatus();
  }
  settings.source = kPodAgent;
  settings.identity_url = Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  settings.identity_file = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  settings.names.credentials = kOfAgent;
  if (!settings.identity_url.empty() && !settings.identity_file.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("there is no workload identity for ",
                                                    Label(settings), ": have the pod set ", kOfRole,
                                                    ", or ", kOfAgent));
}

absl::Status ChooseCredentials(const UrlSettings& given, S3Settings& settings) {
  if (given.contains("identity")) return UseWorkloadIdentity(settings);
  if (given.contains("key")) return ReadKey(given.at("key"), settings);
  if (settings.service == "s3") return ReadKey("AWS", settings);
  settings.names.credentials = "GOOGLE_APPLICATION_CREDENTIALS";
  settings.identity_file = Variable(settings.names.credentials.c_str());
  if (settings.identity_file.empty() || !Variable("GCS_ACCESS_KEY_ID").empty()) {
    return ReadKey("GCS", settings);
  }
  settings.source = S3Settings::Source::kGoogleFile;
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
  settings.host = AmazonHost("s3", settings.region);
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
        absl::StrCat(settings.names.endpoint,
                     " is malformed: write https://HOST[:PORT] or "
                     "http://HOST[:PORT], without a user or a password"));
  }
  settings.scheme = std::string(parts.first);
  settings.host = std::string(host);
  settings.bucket_path = absl::StrCat(path, "/", settings.bucket);
  return absl::OkStatus();
}

absl::Status ChooseRegion(const UrlSettings& given, S3Settings& settings) {
  settings.names.region = "the location's ?region=";
  if (given.contains("region")) {
    settings.region = given.at("region");
  } else if (settings.service == "gs") {
    settings.region = "auto";
  } else {
    settings.names.region = "AWS_REGION";
    settings.region = Variable("AWS_REGION", Variable("AWS_DEFAULT_REGION", "us-east-1"));
  }
  if (IsAlphanumericOr("-_", settings.region)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("'", settings.region, "' is not a region: set ",
                                                 settings.names.region,
                                                 " to one such as us-east-1"));
}

absl::Status ChooseEndpoint(const UrlSettings& given, S3Settings& settings) {
  settings.names.endpoint = "the location's ?endpoint=";
  if (given.contains("endpoint")) return UseEndpoint(given.at("endpoint"), settings);
  if (settings.service == "gs") return UseEndpoint("https://storage.googleapis.com", settings);
  settings.names.endpoint = "AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL";
  const std::string endpoint = Variable("AWS_ENDPOINT_URL_S3", Variable("AWS_ENDPOINT_URL"));
  if (!endpoint.empty()) return UseEndpoint(endpoint, settings);
  UseAmazon(settings);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<S3Settings> ReadS3Settings(const std::string& url) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(url, absl::MaxSplits('?', 1));
  S3Settings settings;
  RETURN_IF_ERROR(ReadPlace(parts.first, settings));
  ASSIGN_OR_RETURN(const UrlSettings given, ReadQuery(parts.second, settings));
  RETURN_IF_ERROR(ChooseRegion(given, settings));
  RETURN_IF_ERROR(ChooseEndpoint(given, settings));
  RETURN_IF_ERROR(ChooseCredentials(given, settings));
  RETURN_IF_ERROR(ReadRetryTime(settings));
  settings.ca_bundle = Variable("AWS_CA_BUNDLE");
  return settings;
}

}  // namespace embank
