#include "src/cli/destinations.h"

#include <fnmatch.h>

#include <filesystem>

#include "absl/strings/str_format.h"
#include "src/cli/terminal.h"
#include "src/formats/export_origin.h"
#include "src/formats/python_formats.h"
#include "src/store/data_folder.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

absl::Status ConfirmReplacing(const std::vector<formats::ForeignFile>& files, bool yes) {
  if (files.empty()) return absl::OkStatus();
  return Confirm(
      absl::StrFormat("replace %s, which %s%s", files.front().path, files.front().contents,
                      files.size() > 1 ? absl::StrFormat(", and %d more", files.size() - 1) : ""),
      yes);
}

// Whether a file is a copy's manifest, or is empty. See docs/formats.md.
bool IsManifestOrEmpty(const std::string& path) {
  constexpr absl::string_view kManifestMagic = "EMBKSNAP";
  const absl::StatusOr<std::unique_ptr<FileReader>> file = OpenLocalFile(path);
  return file.ok() &&
         ((*file)->size() == 0 ||
          formats::ReadBytes(**file, 0, kManifestMagic.size()).value_or("") == kManifestMagic);
}

// A copy's manifests are named NAME-00001-of-00008, and so are the shards that many programs write.
void FindFilesNamedLikeManifests(const std::string& folder, const std::string& name,
                                 std::vector<formats::ForeignFile>& found) {
  // Beside the index of a copy they are its manifests, however damaged.
  if (std::error_code ignored;
      std::filesystem::exists(absl::StrCat(folder, "/", name, ".checkpoint"), ignored)) {
    return;
  }
  // The copy itself refuses a folder that cannot be listed, and gives the verdict.
  for (const std::string& entry : ListLocalFolder(folder).value_or(std::vector<std::string>())) {
    const std::string path = absl::StrCat(folder, "/", entry);
    if (entry.starts_with(name) && fnmatch("-????\?-of-?????", &entry[name.size()], 0) == 0 &&
        !IsManifestOrEmpty(path)) {
      found.push_back({path, "is no part of a checkpoint's copy"});
    }
  }
}

}  // namespace

absl::Status CheckExportDestination(std::span<const formats::ExportPlan> plans, bool yes,
                                    std::set<std::string>& agreed) {
  RETURN_IF_ERROR(CheckOutsideStores(ParentOf(plans.front().output.path)));
  std::vector<formats::ForeignFile> files = formats::FindForeignFiles(plans);
  std::erase_if(files, [&](const auto& file) { return agreed.contains(file.path); });
  RETURN_IF_ERROR(ConfirmReplacing(files, yes));
  for (const formats::ForeignFile& file : files) agreed.insert(file.path);
  return absl::OkStatus();
}

absl::Status CheckCopyDestinations(const CheckpointFlags& flags, bool yes) {
  std::vector<formats::ForeignFile> files;
  for (const std::string& location : flags.locations) {
    if (location.empty() || formats::IsInBucket(location)) continue;
    RETURN_IF_ERROR(CheckOutsideStores(location));
    FindFilesNamedLikeManifests(location, flags.name, files);
  }
  return ConfirmReplacing(files, yes);
}

}  // namespace embank::cli
