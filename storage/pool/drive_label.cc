#include "storage/pool/drive_label.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/status.h"
#include "storage/catalog/drive_catalog.h"

namespace embank {
namespace {

constexpr absl::string_view kNote =
    "This folder is one drive of an Embank store. The name of this file says which.\n";

}  // namespace

bool IsNamespaceFolder(absl::string_view name) {
  return name.size() == 16 && std::ranges::all_of(name, absl::ascii_isxdigit);
}

std::optional<DriveLabel> DriveLabel::Parse(absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '-');
  DriveLabel label;
  if (parts.size() == 3 && absl::SimpleHexAtoi(parts[1], &label.set) &&
      absl::SimpleAtoi(parts[2], &label.number) && label.ToString() == name) {
    return label;
  }
  return std::nullopt;
}

std::string DriveLabel::ToString() const { return absl::StrFormat("drive-%016x-%d", set, number); }

absl::Status DriveLabel::WriteTo(Drive& drive) const {
  RETURN_IF_ERROR(drive.Put(ToString(), kNote));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(""));
  for (const std::string& name : names) {
    if (Parse(absl::StripSuffix(name, kDraftSuffix)) && name != ToString()) {
      RETURN_IF_ERROR(drive.Remove(name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DriveScan> DriveScan::Of(Drive& drive, bool create) {
  RETURN_IF_ERROR(drive.Lock(create));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(""));
  DriveScan scan;
  ASSIGN_OR_RETURN(scan.filesystem, drive.FindFilesystem());
  for (const std::string& name : names) {
    const absl::string_view stem = absl::StripSuffix(name, kDraftSuffix);
    if (const auto label = DriveLabel::Parse(name)) {
      scan.label = label;
    } else if (IsNamespaceFolder(name) || name == kJournalsFolder) {
      scan.has_namespaces = true;
    } else if (stem != kCatalogPath && !DriveLabel::Parse(stem) && name != "lost+found") {
      scan.foreign_file = name;
    }
  }
  absl::StatusOr<stored::CatalogImage> image = ReadCatalogImage(drive);
  scan.catalog_problem = image.status();
  if (image.ok()) scan.catalog = std::make_shared<stored::CatalogImage>(*std::move(image));
  return scan;
}

std::optional<uint64_t> DriveScan::set() const {
  if (catalog) return catalog->drive_set();
  return label ? std::optional(label->set) : std::nullopt;
}

bool DriveScan::IsUnused() const {
  return foreign_file.empty() && !has_namespaces &&
         (catalog ? catalog->entries().empty() : absl::IsNotFound(catalog_problem));
}

absl::Status DriveScan::CheckFits(uint64_t own_set, const std::string& path) const {
  if (set() == own_set) return absl::OkStatus();
  if (set()) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, " is a drive of another store; put the right one there, or an empty one"));
  }
  // A drive that was emptied under a running server may hold what that went on to write.
  if (!foreign_file.empty() || !absl::IsNotFound(catalog_problem)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s holds '%s' and is no drive of this store; put the right one there, or an empty one",
        path, absl::CHexEscape(foreign_file.empty() ? kCatalogPath : foreign_file)));
  }
  return absl::OkStatus();
}

}  // namespace embank
