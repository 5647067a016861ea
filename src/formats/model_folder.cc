#include "src/formats/model_folder.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "src/formats/errors.h"
#include "src/formats/tensor.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::formats {
namespace {

using Paths = std::vector<std::string>;

constexpr char kModelIndexSuffix[] = ".safetensors.index.json";
constexpr uint64_t kMaxModelIndexBytes = 32 * kMiB;

absl::StatusOr<Paths> FilesInIndex(const std::filesystem::path& index) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, OpenLocalFile(index));
  ASSIGN_OR_RETURN(const std::string text,
                   ReadBytes(*file, 0, std::min(file->size(), kMaxModelIndexBytes)));
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    return Damaged(index.string(), "it is not JSON with a weight_map");
  }
  std::set<std::string> paths;
  for (const auto& [key, name] : map->items()) {
    if (!name.is_string() || absl::StrContains(name.get<std::string>(), '/')) {
      return Damaged(index.string(), "it names no file beside it for tensor " + Quoted(key));
    }
    paths.insert(index.parent_path() / name.get<std::string>());
  }
  return Paths(paths.begin(), paths.end());
}

absl::StatusOr<Paths> FilesInFolder(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Paths names, ListLocalFolder(folder));
  if (std::ranges::count(names, "model.safetensors") > 0) {
    return Paths{folder / "model.safetensors"};
  }
  if (const std::string usual = std::string("model") + kModelIndexSuffix;
      std::ranges::count(names, usual) > 0) {
    return FilesInIndex(folder / usual);
  }
  const auto ending_in = [&](const char* suffix) {
    Paths paths;
    for (const std::string& name : names) {
      if (name.ends_with(suffix)) paths.push_back(folder / name);
    }
    return paths;
  };
  if (const Paths indexes = ending_in(kModelIndexSuffix); indexes.size() == 1) {
    return FilesInIndex(indexes.front());
  }
  Paths files = ending_in(".safetensors");
  if (files.size() <= 1) return files;
  return Unusable(folder.string(), absl::StrCat("the folder has ", files.size(),
                                                " .safetensors files and no index that joins "
                                                "them; give the file to import"));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FindModelFiles(const std::string& given) {
  std::error_code unknown;
  if (std::filesystem::is_directory(given, unknown)) return FilesInFolder(given);
  const bool is_index = given.ends_with(kModelIndexSuffix);
  const std::string index = is_index ? given : given + ".index.json";
  if (is_index || (index.ends_with(kModelIndexSuffix) && std::filesystem::exists(index, unknown) &&
                   !std::filesystem::exists(given, unknown))) {
    return FilesInIndex(index);
  }
  return Paths();
}

}  // namespace embank::formats
