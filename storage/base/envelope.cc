#include "storage/base/envelope.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"

namespace embank {
namespace {

constexpr size_t kVersionOffset = 8;
constexpr size_t kLengthOffset = 12;
constexpr size_t kPayloadOffset = 20;

// The kinds that are written as format 1 wrote them. A scrub expects the header of a piece to be
// the same in every release, and nobody reads a manifest before the catalog or the copy's index.
constexpr std::array<absl::string_view, 4> kFirstFormatMagics = {"EMBKSNAP", "EMBKPIEC", "EMBKCCPY",
                                                                 "EMBKFENC"};

uint32_t VersionOf(absl::string_view magic) {
  return std::ranges::count(kFirstFormatMagics, magic) > 0 ? 1 : kFormatVersion;
}

absl::Status Damaged(absl::string_view name, absl::string_view how) {
  return absl::DataLossError(
      absl::StrFormat("%s is damaged (%s); restore the store from a backup", name, how));
}

}  // namespace

std::string Seal(absl::string_view magic, absl::string_view payload) {
  std::string sealed(magic);
  AppendNumber(sealed, VersionOf(magic));
  AppendNumber<uint64_t>(sealed, payload.size());
  sealed.append(payload.data(), payload.size());
  AppendNumber(sealed, Crc32c(sealed));
  return sealed;
}

absl::StatusOr<absl::string_view> Unseal(absl::string_view magic, absl::string_view sealed,
                                         absl::string_view name) {
  if (sealed.size() < kEnvelopeBytes) return Damaged(name, "it is cut short");
  if (!absl::StartsWith(sealed, magic)) return Damaged(name, "wrong magic number");
  const absl::string_view covered = sealed.substr(0, sealed.size() - sizeof(uint32_t));
  const bool intact = Crc32c(covered) == NumberAt<uint32_t>(sealed, covered.size());
  const auto version = NumberAt<uint32_t>(sealed, kVersionOffset);
  if (version > kFormatVersion) {
    // A later format may keep its checksum elsewhere, so a mismatch proves nothing here.
    const std::string message = absl::StrFormat(
        "%s has format version %d, but this release reads up to version %d; run the newer "
        "release of embank that wrote it",
        name, version, kFormatVersion);
    return absl::FailedPreconditionError(intact ? message
                                                : message + ", or else the file is damaged");
  }
  if (NumberAt<uint64_t>(sealed, kLengthOffset) != sealed.size() - kEnvelopeBytes) {
    return Damaged(name, "wrong length");
  }
  if (!intact) return Damaged(name, "wrong checksum");
  return covered.substr(kPayloadOffset);
}

}  // namespace embank
