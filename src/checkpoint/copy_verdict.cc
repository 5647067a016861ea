#include "src/checkpoint/copy_verdict.h"

#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "storage/s3/s3_drive.h"

namespace embank {
namespace {

constexpr absl::string_view kVerdictMark = "embank/verdict";

struct VerdictFacts {
  absl::string_view name;
  absl::StatusCode code;
};

// In the order of Verdict.
constexpr std::array<VerdictFacts, 4> kVerdicts = {{
    {"unreachable", absl::StatusCode::kUnavailable},
    {"refused", absl::StatusCode::kPermissionDenied},
    {"archived", absl::StatusCode::kFailedPrecondition},
    {"damaged", absl::StatusCode::kDataLoss},
}};

}  // namespace

absl::string_view VerdictName(Verdict verdict) {
  return kVerdicts[static_cast<size_t>(verdict)].name;
}

absl::Status CopyError(Verdict verdict, absl::string_view message) {
  absl::Status error(kVerdicts[static_cast<size_t>(verdict)].code, message);
  error.SetPayload(kVerdictMark, absl::Cord(std::string(1, static_cast<char>(verdict))));
  return error;
}

std::optional<Verdict> VerdictOf(const absl::Status& status) {
  const auto mark = status.GetPayload(kVerdictMark);
  if (!mark) return std::nullopt;
  return static_cast<Verdict>((*mark)[0]);
}

absl::Status ClassifyReadError(const absl::Status& status) {
  if (absl::IsNotFound(status) || absl::IsOutOfRange(status) || absl::IsDataLoss(status))
    return CopyError(Verdict::kDamaged, status.message());
  return ClassifyAccessError(status);
}

absl::Status ClassifyAccessError(const absl::Status& status) {
  if (status.ok()) return status;
  if (IsArchived(status)) return CopyError(Verdict::kArchived, status.message());
  const bool refused = absl::IsPermissionDenied(status) || absl::IsFailedPrecondition(status) ||
                       absl::IsResourceExhausted(status);
  return CopyError(refused ? Verdict::kRefused : Verdict::kUnreachable, status.message());
}

bool IsAccessError(const absl::Status& status) {
  return VerdictOf(status).value_or(Verdict::kDamaged) != Verdict::kDamaged;
}

absl::Status AnnotateWithVerdict(absl::string_view failure, const absl::Status& cause) {
  const std::optional<Verdict> verdict = VerdictOf(cause);
  if (!verdict) return cause;
  return CopyError(*verdict,
                   absl::StrCat(failure, " (", VerdictName(*verdict), "): ", cause.message()));
}

}  // namespace embank
