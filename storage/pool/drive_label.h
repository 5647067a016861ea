// Identifies a drive by the files that are on it.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "storage/drive/drive.h"

namespace embank {
namespace stored {
class CatalogImage;
}  // namespace stored

// Whether a name at the top of a drive is that of a namespace's folder.
bool IsNamespaceFolder(absl::string_view name);

// A drive's identity. It is the name of a file, so no damage to contents can destroy it.
struct DriveLabel {
  uint64_t set = 0;  // Random, and the same on all drives of a store.
  size_t number = 0;

  static std::optional<DriveLabel> Parse(absl::string_view name);
  std::string ToString() const;
  bool operator==(const DriveLabel&) const = default;

  // Makes this the drive's only label. It is written in any case, as a test of the drive.
  absl::Status WriteTo(Drive& drive) const;
};

// What is found on a drive.
struct DriveScan {
  std::optional<DriveLabel> label;
  std::shared_ptr<const stored::CatalogImage> catalog;  // Null if it cannot be read.
  absl::Status catalog_problem;                         // Why not; as from ReadCatalogImage.
  std::string foreign_file;  // The name of something that no store would have put there, if any.
  bool has_namespaces = false;
  Filesystem filesystem;

  // Locks the drive and looks at it. Errors are those of Drive::Lock and Drive::List.
  static absl::StatusOr<DriveScan> Of(Drive& drive, bool create);

  // The set that the drive belongs to, by its catalog or its label; nullopt with neither.
  std::optional<uint64_t> set() const;
  // Whether formatting would destroy nothing: it is new, or a first start was interrupted.
  bool IsUnused() const;
  // FailedPrecondition: the drive at `path` is another store's, or holds someone's files.
  absl::Status CheckFits(uint64_t own_set, const std::string& path) const;
};

}  // namespace embank
