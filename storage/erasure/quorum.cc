#include "storage/erasure/quorum.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "storage/base/status.h"
#include "storage/drive/unreachable.h"

namespace embank {

absl::Status AllOf(std::span<const absl::Status> outcomes) {
  absl::Status first;
  for (const absl::Status& outcome : outcomes) first.Update(outcome);
  return first;
}

absl::Status Quorum::CheckRead(std::span<const absl::Status> outcomes) const {
  if (std::ranges::count(outcomes, absl::OkStatus()) >= read_) return absl::OkStatus();
  RETURN_IF_ERROR(AllOf(outcomes));
  return absl::UnavailableError("too few drives are known yet; try again");
}

absl::Status CheckWithinParity(std::span<const absl::Status> outcomes, int parity) {
  const auto failures = std::ssize(outcomes) - std::ranges::count(outcomes, absl::OkStatus());
  if (failures <= parity) return absl::OkStatus();
  const bool blames_unreachable =
      failures - std::ranges::count_if(outcomes, IsUnreachable) <= parity;
  const absl::Status& first = *std::ranges::find_if(outcomes, [&](const absl::Status& outcome) {
    return !outcome.ok() && IsUnreachable(outcome) == blames_unreachable;
  });
  // For a client, NotFound would mean that its table is gone, and not that a drive was wiped.
  return absl::IsNotFound(first) ? absl::UnavailableError(first.message()) : first;
}

absl::Status Quorum::CheckWritable(std::span<const DriveReport> drives) const {
  const auto in_use = std::ranges::count_if(drives, &DriveReport::in_use);
  if (std::cmp_greater_equal(in_use, write())) return absl::OkStatus();
  std::string message = absl::StrFormat(
      "writing needs %d of the store's %d drives, and %d are in use; repair or replace these:",
      write(), k_ + m_, in_use);
  bool full = false;
  for (const DriveReport& drive : drives) {
    if (!drive.in_use() && !drive.retired)
      absl::StrAppend(&message, "\n  ", drive.problem.message());
    full = full || drive.state == DriveState::kFull;
  }
  return full ? absl::ResourceExhaustedError(message) : absl::UnavailableError(message);
}

}  // namespace embank
