// Why a copy, or a part of one, cannot be used.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace embank {

// Only kDamaged says anything about the stored bytes.
enum class Verdict : uint8_t {
  kUnreachable,  // No answer, an I/O error, or a location that is not mounted or was not given.
  kRefused,      // The location answered, and would not do it.
  kArchived,     // The service must bring the file back before it can be read.
  kDamaged,      // The file is missing from a location that was read, or has wrong bytes.
};

// "unreachable", "refused", "archived" or "damaged".
absl::string_view VerdictName(Verdict verdict);

// A location or a file that could not be used.
struct CopyProblem {
  Verdict verdict = Verdict::kDamaged;
  std::string path;
  std::string error;  // With the words of the service or the operating system.
};

// An error that carries its verdict.
absl::Status CopyError(Verdict verdict, absl::string_view message);

// nullopt for OK, and for an error that is not about a copy's files or locations.
std::optional<Verdict> VerdictOf(const absl::Status& status);

// These add a verdict to a Drive's error; OK stays OK. Only the first, which is for errors of
// reads, can give kDamaged.
absl::Status ClassifyReadError(const absl::Status& status);
absl::Status ClassifyAccessError(const absl::Status& status);

// Whether the error has a verdict other than kDamaged, so that the bytes may well be there.
bool IsAccessError(const absl::Status& status);

// "`failure` (VERDICT): CAUSE", with the verdict of `cause`. Any other status is left as it is.
absl::Status AnnotateWithVerdict(absl::string_view failure, const absl::Status& cause);

}  // namespace embank
