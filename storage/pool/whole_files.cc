#include "storage/pool/whole_files.h"

#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/pool/drive_label.h"

namespace embank {
namespace {

// A shard's files are in NAMESPACE/GENERATION/SHARD/files.
constexpr int kFoldersBelowNamespace = 2;

absl::Status StripeFolder(Drive& drive, ErasureSet& pieces, const std::string& folder, int depth) {
  const std::string listed = depth == 0 ? folder + "/files" : folder;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(listed));
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(listed, "/", name);
    if (depth > 0) {
      RETURN_IF_ERROR(StripeFolder(drive, pieces, path, depth - 1));
    } else if (!ErasureSet::IsVersion(name) && !name.ends_with(kDraftSuffix)) {
      ASSIGN_OR_RETURN(const auto whole, drive.Open(path));
      RETURN_IF_ERROR(pieces.Restripe(*whole, path, Unpaced));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status StripeWholeFiles(Drive& drive, ErasureSet& pieces) {
  LogInfo(absl::StrCat("cutting the files in ", drive.Describe(""), " into pieces"));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(""));
  for (const std::string& name : names) {
    if (IsNamespaceFolder(name))
      RETURN_IF_ERROR(StripeFolder(drive, pieces, name, kFoldersBelowNamespace));
  }
  return absl::OkStatus();
}

}  // namespace embank
