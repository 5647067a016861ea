#include "src/cluster/etcd/etcd_errors.h"

#include <grpcpp/support/status.h>

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "src/cluster/etcd/etcd_client.h"

namespace embank {
namespace {

constexpr absl::string_view kRefusalPayload = "embank/etcd-refusal";

enum class EtcdError : uint8_t {
  kOther,
  kNoUser,
  kStaleToken,
  kWrongPassword,
  kDenied,
  kAuthOff,
  kNoSpace
};

// etcd uses the same code for different errors, and no code for some. So this matches their text,
// as etcd's own client does.
EtcdError EtcdErrorOf(const grpc::Status& status) {
  static constexpr std::pair<absl::string_view, EtcdError> kTexts[] = {
      {"user name is empty", EtcdError::kNoUser},
      {"invalid auth token", EtcdError::kStaleToken},
      {"revision of auth store is old", EtcdError::kStaleToken},
      {"revision in header is old", EtcdError::kStaleToken},
      {"authentication failed", EtcdError::kWrongPassword},
      {"authentication is not enabled", EtcdError::kAuthOff},
      {"database space exceeded", EtcdError::kNoSpace},
  };
  if (status.error_code() == grpc::PERMISSION_DENIED) return EtcdError::kDenied;
  for (const auto& [text, error] : kTexts) {
    if (absl::StrContains(status.error_message(), text)) return error;
  }
  return EtcdError::kOther;
}

}  // namespace

absl::Status EtcdRefusal(absl::string_view message, absl::StatusCode code) {
  absl::Status refusal(code, message);
  refusal.SetPayload(kRefusalPayload, absl::Cord());
  return refusal;
}

bool IsEtcdRefusal(const absl::Status& status) {
  return status.GetPayload(kRefusalPayload).has_value();
}

absl::Status EtcdStatusOf(const grpc::Status& status, absl::string_view address,
                          const EtcdOptions& options) {
  if (status.ok()) return absl::OkStatus();
  const auto refusal = [&](absl::string_view remedy,
                           absl::StatusCode code = absl::StatusCode::kUnavailable) {
    return EtcdRefusal(
        absl::StrFormat("etcd at %s refuses: %s; %s", address, status.error_message(), remedy),
        code);
  };
  switch (EtcdErrorOf(status)) {
    case EtcdError::kNoUser:
      return refusal("give --etcd-user and --etcd-password-file");
    case EtcdError::kWrongPassword:
      return refusal(absl::StrFormat("check that it has the user '%s', with the password in %s",
                                     options.user, options.password_file));
    case EtcdError::kDenied:
      return refusal(
          absl::StrFormat("give %s a role with readwrite on the prefix /embank/CLUSTER/, where "
                          "CLUSTER is --cluster",
                          options.user.empty() ? "--etcd-user, or the user that --etcd-cert names,"
                                               : absl::StrFormat("the user '%s'", options.user)));
    case EtcdError::kNoSpace:
      return refusal("compact and defragment it, and disarm its alarm",
                     absl::StatusCode::kResourceExhausted);
    default:
      const bool silent = status.error_code() == grpc::UNAVAILABLE ||
                          status.error_code() == grpc::DEADLINE_EXCEEDED;
      return absl::UnavailableError(
          absl::StrFormat("etcd at %s: %s; %s", address, status.error_message(),
                          silent ? "check that it is running" : "try again"));
  }
}

bool EtcdWantsLogin(const grpc::Status& status, bool had_token) {
  const EtcdError error = EtcdErrorOf(status);
  // Once authentication is turned on, a call without a token is denied as the certificate's user.
  return error == EtcdError::kNoUser || error == EtcdError::kStaleToken ||
         (error == EtcdError::kDenied && !had_token);
}

bool EtcdHasNoUsers(const grpc::Status& status) {
  return EtcdErrorOf(status) == EtcdError::kAuthOff;
}

absl::Status CheckEtcdVersion(absl::string_view address, absl::string_view version) {
  using Version = std::array<int, 3>;
  const std::vector<absl::string_view> parts = absl::StrSplit(version, absl::ByAnyChar(".-+"));
  Version found = {};
  for (size_t i = 0; i < found.size(); ++i) {
    if (i >= parts.size() || !absl::SimpleAtoi(parts[i], &found[i])) return absl::OkStatus();
  }
  if (found >= Version{3, 5, 7} || (found >= Version{3, 4, 20} && found < Version{3, 5, 0}))
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "etcd at %s is release %s, in which a full quota also fails reads; upgrade it to 3.4.20 or a "
      "later 3.4, or to 3.5.7 or later",
      address, version));
}

}  // namespace embank
