#include "storage/s3/s3_client.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "storage/base/backoff.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/s3/s3_identity.h"
#include "storage/s3/s3_xml.h"

namespace embank {
namespace {

constexpr absl::Duration kFirstRetryPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestRetryPause = absl::Seconds(5);
constexpr int kTriesBeforeWarning = 6;

// Annotate, which keeps the payloads.
absl::Status FailureTo(absl::string_view action, int tries, const absl::Status& status) {
  absl::Status failure = Annotate(
      status,
      absl::StrCat("cannot ", action, tries > 1 ? absl::StrCat(" in ", tries, " tries") : ""));
  status.ForEachPayload(
      [&](absl::string_view mark, const absl::Cord& value) { failure.SetPayload(mark, value); });
  return failure;
}

}  // namespace

std::string S3Client::Describe(const std::string& key) const {
  return absl::StrCat(settings_.service, "://", settings_.bucket, key.empty() ? "" : "/", key);
}

absl::StatusOr<S3Credentials> S3Client::CurrentCredentials() {
  const MutexLock lock(&mu_);
  if (const absl::Time now = Now(); now >= renew_at_) {
    ASSIGN_OR_RETURN(credentials_, FetchCredentials(settings_, http_));
    renew_at_ = now + (credentials_.expires - now) / 2;
  }
  return credentials_;
}

absl::StatusOr<S3Reply> S3Client::TryOnce(const S3Request& request) {
  ASSIGN_OR_RETURN(const S3Credentials credentials, CurrentCredentials());
  ASSIGN_OR_RETURN(S3Reply reply, http_.Exchange(Sign(request, settings_, credentials, Now()),
                                                 settings_.ca_bundle));
  RETURN_IF_ERROR(Classify(request, credentials, reply));
  return reply;
}

absl::StatusOr<S3Reply> S3Client::Send(const S3Request& request, absl::string_view action) {
  absl::Time deadline = given_up_ ? absl::InfinitePast() : absl::InfiniteFuture();
  Backoff backoff(kFirstRetryPause, kLongestRetryPause);
  for (int tries = 1;; ++tries) {
    absl::StatusOr<S3Reply> reply = TryOnce(request);
    const absl::Status status = reply.status();
    if (!absl::IsUnavailable(status)) {
      given_up_ = false;
      if (status.ok()) return reply;
      return FailureTo(action, tries, status);
    }
    const absl::Time now = Now();
    deadline = std::min(deadline, now + settings_.retry_time);
    if (now >= deadline) {
      given_up_ = true;
      return FailureTo(action, tries, status);
    }
    if (tries == kTriesBeforeWarning) {
      LogWarning(absl::StrCat("still trying, for up to ",
                              absl::FormatDuration(absl::Ceil(deadline - now, absl::Seconds(1))),
                              ": ", FailureTo(action, tries, status).message()));
    }
    Sleep(std::min(backoff.NextWithJitter(), deadline - now));
  }
}

absl::Status S3Client::Classify(const S3Request& request, const S3Credentials& credentials,
                                const S3Reply& reply) const {
  const bool accepted = reply.status / 100 == 2;
  if (accepted && request.method != "POST") return absl::OkStatus();
  // The answer to a POST starts before its work is done, so a 200 may end in an error or nothing.
  const std::string code = XmlText(reply.body, "/Error/Code");
  if (accepted && !XmlTexts(reply.body, "/*[not(self::Error)]").empty()) return absl::OkStatus();

  std::string answer = absl::StrCat("HTTP ", reply.status);
  for (const std::string& words : {code, XmlText(reply.body, "/Error/Message")}) {
    if (!words.empty()) absl::StrAppend(&answer, ", ", words);
  }
  // Some servers quote the request.
  answer = absl::StrReplaceAll(answer, {{credentials.secret_access_key, "(secret)"},
                                        {credentials.session_token, "(token)"},
                                        {credentials.bearer_token, "(token)"}});
  const auto error = [&](absl::StatusCode kind, absl::string_view cause, absl::string_view remedy) {
    return absl::Status(kind, absl::StrCat(cause, " (", answer, "): ", remedy));
  };

  using enum absl::StatusCode;
  if (code == "NoSuchKey") return absl::NotFoundError("there is no such file");
  if (reply.status == 416) return absl::OutOfRangeError("the file ends before that");
  if (code == "NoSuchBucket") {
    return error(kFailedPrecondition, absl::StrCat("there is no bucket '", settings_.bucket, "'"),
                 "create it, or correct the URL");
  }
  if (reply.status / 100 == 3 || code == "AuthorizationHeaderMalformed") {
    const std::string region = reply.Header("x-amz-bucket-region");
    return error(kFailedPrecondition, "the bucket is not in the region " + settings_.region,
                 absl::StrCat("set ", settings_.names.region, " to ",
                              region.empty() ? "its region" : region));
  }
  if (code == "RequestTimeTooSkewed") {
    return error(kFailedPrecondition, "the server keeps another time", "set this machine's clock");
  }
  if (reply.status == 507 || absl::StrContains(code, "Quota")) {
    return error(kResourceExhausted, "the bucket is full", "free some space, or raise its quota");
  }
  if (code == "InvalidObjectState") {
    absl::Status archived =
        error(kFailedPrecondition, "the object is archived",
              "have the service restore it, as with `aws s3api restore-object`");
    archived.SetPayload(kArchivedMark, {});
    return archived;
  }
  if (reply.status == 401 || reply.status == 403 || absl::EndsWith(code, "Token")) {
    return error(kPermissionDenied, "the credentials were refused",
                 "check " + settings_.names.credentials +
                     ", and that the bucket exists and is open to them");
  }
  if (accepted || (reply.status >= 500 && reply.status != 501) || reply.status == 408 ||
      reply.status == 429 || code == "RequestTimeout" || code == "OperationAborted" ||
      code == "XAmzContentSHA256Mismatch" || code == "BadDigest") {
    return error(kUnavailable, "the server failed", "try again later");
  }
  return error(kFailedPrecondition, "the server refused the request",
               "check the URL, the bucket's settings and " + settings_.names.endpoint);
}

}  // namespace embank
