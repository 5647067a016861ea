#include "src/formats/python_formats.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "src/formats/paths.h"
#include "src/formats/tensor.h"
#include "storage/drive/local_file.h"

namespace embank::formats {
namespace {

constexpr absl::string_view kPythonSuffixes[] = {".csv", ".csv.gz",  ".h5", ".hdf5", ".keras",
                                                 ".npz", ".parquet", ".pt", ".pth"};
// Orbax and torch.distributed.checkpoint leave one of these in a checkpoint's folder.
constexpr absl::string_view kPythonMarks[] = {"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt",
                                              ".metadata"};
// A manager's folder has one for each step, and that has one for each item.
constexpr int kLevelsWithMarks = 3;

bool HasPythonSuffix(absl::string_view path) {
  path = absl::StripSuffix(path, "/");
  return std::ranges::any_of(kPythonSuffixes, [&](absl::string_view suffix) {
    return absl::EndsWithIgnoreCase(path, suffix);
  });
}

// torch.save writes a zip archive, and formerly a pickle. word2vec's files are named .bin too.
bool IsSavedByTorch(const std::string& path) {
  std::error_code unknown;
  if (!(path.ends_with(".bin") || path.ends_with(".ckpt") || path.ends_with(".tar")) ||
      !std::filesystem::is_regular_file(path, unknown)) {
    return false;
  }
  const absl::StatusOr<std::unique_ptr<FileReader>> file = OpenLocalFile(path);
  const std::string start = file.ok() ? ReadBytes(**file, 0, 2).value_or("") : "";
  return start == "PK" || start == "\x80\x02";
}

std::vector<std::string> NamesIn(const std::string& folder) {
  std::error_code unknown;
  if (!std::filesystem::is_directory(folder, unknown)) return {};
  return ListLocalFolder(folder).value_or(std::vector<std::string>());
}

bool HasPythonMark(const std::string& folder, int levels) {
  return std::ranges::any_of(NamesIn(folder), [&](const std::string& name) {
    return std::ranges::count(kPythonMarks, name) > 0 ||
           (levels > 1 && HasPythonMark(folder + "/" + name, levels - 1));
  });
}

}  // namespace

bool IsInBucket(const std::string& path) {
  return path.starts_with("gs://") || path.starts_with("s3://");
}

bool PythonReads(const std::string& path) {
  if (IsInBucket(path) || HasPythonSuffix(path) || IsSavedByTorch(path) ||
      path.ends_with(".bin.index.json") || HasPythonMark(path, 1)) {
    return true;
  }
  // A folder with a TensorFlow checkpoint or safetensors stands for those, whatever else it has.
  const std::vector<std::string> names = NamesIn(path);
  if (names.empty() || FindInput(path).ok()) return false;
  return HasPythonMark(path, kLevelsWithMarks) ||
         std::ranges::any_of(names, [](const std::string& name) {
           return name.ends_with(".parquet") || name.starts_with("pytorch_model");
         });
}

bool PythonWrites(const std::string& path) {
  return IsInBucket(path) || HasPythonSuffix(path) || path.ends_with(".bin") ||
         HasPythonMark(path, 1) || (HasPythonMark(path, kLevelsWithMarks) && !FindInput(path).ok());
}

}  // namespace embank::formats
