// What etcd's errors mean, and what an operator can do about them.
//
// A failure that may pass by itself is Unavailable. A *refusal* lasts until an operator acts: wrong
// credentials, a missing permission, mismatched TLS settings, or a full quota. A full quota is
// ResourceExhausted. The other refusals are Unavailable too, so that Embank's clients keep retrying
// until the problem is fixed, and do not conclude that their own token was refused.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace grpc {
class Status;
}  // namespace grpc

namespace embank {

struct EtcdOptions;

absl::Status EtcdRefusal(absl::string_view message,
                         absl::StatusCode code = absl::StatusCode::kUnavailable);
bool IsEtcdRefusal(const absl::Status& status);

// The outcome of a call to the member at `address`, with etcd's own words and the remedy.
absl::Status EtcdStatusOf(const grpc::Status& status, absl::string_view address,
                          const EtcdOptions& options);

// Whether the call had no effect, and may succeed with a new token.
bool EtcdWantsLogin(const grpc::Status& status, bool had_token);
// Whether a login has failed because etcd has authentication turned off.
bool EtcdHasNoUsers(const grpc::Status& status);

// FailedPrecondition: that release is too old. A version in an unknown form passes.
absl::Status CheckEtcdVersion(absl::string_view address, absl::string_view version);

}  // namespace embank
