#include "storage/erasure/drive_state.h"

#include "absl/strings/str_cat.h"

namespace embank {

DriveState DriveStateAfter(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kNotFound:
      return DriveState::kMissing;
    case absl::StatusCode::kFailedPrecondition:
      return DriveState::kForeign;
    case absl::StatusCode::kAlreadyExists:
      return DriveState::kLocked;
    case absl::StatusCode::kDeadlineExceeded:
      return DriveState::kHung;
    case absl::StatusCode::kResourceExhausted:
      return DriveState::kFull;
    default:
      return DriveState::kFailed;
  }
}

bool IsReadable(DriveState state) {
  return state == DriveState::kInUse || state == DriveState::kFull ||
         state == DriveState::kDraining || state == DriveState::kFailed;
}

absl::Status CheckAllReachable(const UnreachableDrives& unreachable, absl::string_view what) {
  if (unreachable.empty()) return absl::OkStatus();
  std::string message(what);
  for (const auto& [index, error] : unreachable) absl::StrAppend(&message, "; ", error.message());
  return absl::UnavailableError(message);
}

}  // namespace embank
