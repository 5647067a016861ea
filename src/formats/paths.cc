#include "src/formats/paths.h"

#include <fnmatch.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/model_folder.h"
#include "src/formats/tensorflow.pb.h"
#include "src/table/partition.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::formats {
namespace {

namespace fs = std::filesystem;

constexpr char kStateFile[] = "checkpoint";
constexpr uint64_t kMaxStateBytes = 16 * kMiB;
constexpr size_t kCountDigits = 5;
constexpr size_t kShardSuffixBytes = sizeof("-00000-of-00000") - 1;

// Formats that people will try, and that must not pass for text or for a checkpoint's prefix.
constexpr absl::string_view kForeignExtensions[] = {
    ".csv",  ".gguf",    ".h5",     ".hdf5", ".json", ".keras", ".msgpack", ".npz",
    ".onnx", ".parquet", ".pickle", ".pkl",  ".pt",   ".pth",   ".zip"};
// Word vectors are read from these, but not written to them.
constexpr absl::string_view kReadOnlyExtensions[] = {".bin", ".gz", ".tsv"};

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

bool IsForeign(const std::string& extension) {
  return std::ranges::count(kForeignExtensions, extension) > 0;
}

fs::file_status StatusOf(const fs::path& path) {
  std::error_code unknown;
  return fs::status(path, unknown);
}

bool IsPrefix(const std::string& path) { return fs::exists(StatusOf(BundleIndexPath(path))); }

bool Matches(const char* pattern, const std::string& text) {
  return fnmatch(pattern, text.c_str(), 0) == 0;
}

bool IsScheme(absl::string_view name) {
  return !name.empty() && absl::ascii_isalpha(name.front()) &&
         std::ranges::all_of(name, [](char sign) {
           return absl::ascii_isalnum(sign) || absl::StrContains("+.-", sign);
         });
}

// The N of a name that ends in -NNNNN-of-NNNNN before its extension, or zero.
int ShardCountOf(const fs::path& path) {
  const std::string stem = path.stem();
  int shards = 0;
  return Matches("*-????\?-of-?????", stem) &&
                 absl::SimpleAtoi(stem.substr(stem.size() - kCountDigits), &shards)
             ? std::max(shards, 0)
             : 0;
}

std::string WithoutShardSuffix(const fs::path& path) {
  const std::string extension = path.extension();
  std::string whole = path;
  return whole.erase(whole.size() - extension.size() - kShardSuffixBytes, kShardSuffixBytes);
}

class UnloggedErrors final : public google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
#else
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
#endif
};

absl::StatusOr<std::string> NewestPrefix(const fs::path& state_path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, OpenLocalFile(state_path));
  ASSIGN_OR_RETURN(const std::string text,
                   ReadBytes(*file, 0, std::min(file->size(), kMaxStateBytes)));
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  UnloggedErrors errors;
  parser.RecordErrorsTo(&errors);
  tf::CheckpointState state;
  if (!parser.ParseFromString(text, &state) || state.model_checkpoint_path().empty()) {
    return Unusable(state_path.string(), "it names no checkpoint; give the .index file instead");
  }
  // In a folder that was copied, an absolute path or a URL still leads to the original.
  const fs::path named = state.model_checkpoint_path();
  const fs::path here = state_path.parent_path() / named.filename();
  const bool is_url = IsUrl(named);
  if ((is_url || named.is_absolute()) && IsPrefix(here)) return here.string();
  if (!is_url) return std::string(state_path.parent_path() / named);
  return Unusable(state_path.string(),
                  absl::StrCat("it names the URL ", Quoted(named.string()),
                               "; download that checkpoint's files into its folder"));
}

absl::StatusOr<std::string> PrefixInFolder(const fs::path& folder) {
  if (fs::is_regular_file(StatusOf(folder / kStateFile))) return NewestPrefix(folder / kStateFile);
  if (std::string saved_model = folder / "variables/variables"; IsPrefix(saved_model)) {
    return saved_model;
  }
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListLocalFolder(folder));
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".index"); });
  if (names.size() == 1) return std::string((folder / names.front()).replace_extension());
  if (names.empty()) return std::string();
  return Unusable(folder.string(),
                  absl::StrFormat("the folder has %d .index files and no file '%s'; give the file "
                                  "to import",
                                  names.size(), kStateFile));
}

// The shards that `given`, which is no file, stands for. None if there is no such set.
absl::StatusOr<std::vector<std::string>> FindShards(const fs::path& given) {
  const bool is_spec = Matches("*-[?][?][?][?][?]-of-?????", given.stem());
  int shards = is_spec ? ShardCountOf(given) : 0;
  const std::string whole = is_spec ? WithoutShardSuffix(given) : given.string();
  if (!is_spec) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ListLocalFolder(ParentOf(given)));
    for (const std::string& name : names) {
      const int count = ShardCountOf(name);
      if (count == 0 || count == shards || WithoutShardSuffix(name) != given.filename()) continue;
      if (shards != 0) {
        return Unusable(whole, absl::StrFormat("there are sets of %d and of %d shards; give one as "
                                               "'%s-????\?-of-%05d%s'",
                                               shards, count, given.stem().string(), count,
                                               given.extension().string()));
      }
      shards = count;
    }
  }
  std::vector<std::string> paths;
  paths.reserve(shards);
  for (int shard = 0; shard < shards; ++shard) paths.push_back(ShardPath(whole, shard, shards));
  return paths;
}

// The checkpoint that `given` is, or is part of; empty if it is none.
absl::StatusOr<std::string> FindPrefix(const fs::path& given) {
  const fs::file_status status = StatusOf(given);
  const std::string extension = given.extension();
  if (!fs::is_regular_file(status) && IsPrefix(given)) return given.string();
  if (fs::is_directory(status)) return PrefixInFolder(given);
  if (given.filename() == kStateFile) return NewestPrefix(given);
  if (extension == ".index" || extension == ".meta" || Matches(".data-*-of-*", extension)) {
    return fs::path(given).replace_extension().string();
  }
  return std::string();
}

}  // namespace

bool IsUrl(const std::string& path) {
  if (absl::StrContains(path, "://")) return true;
  for (size_t colon = path.find(":/"); colon != std::string::npos;
       colon = path.find(":/", colon + 1)) {
    const size_t start = path.rfind('/', colon) + 1;
    if (IsScheme(absl::string_view(path).substr(start, colon - start)) &&
        (start == 0 || !fs::is_directory(StatusOf(path.substr(0, colon + 1))))) {
      return true;
    }
  }
  return false;
}

absl::StatusOr<Input> FindInput(const std::string& given) {
  ASSIGN_OR_RETURN(const std::string prefix, FindPrefix(given));
  if (!prefix.empty()) return Input{Format::kTensorFlow, {prefix}};
  ASSIGN_OR_RETURN(std::vector<std::string> parts, FindModelFiles(given));
  if (!parts.empty()) return Input{Format::kSafetensors, std::move(parts), true};
  if (fs::is_directory(StatusOf(given))) {
    return Unusable(given, "the folder has no checkpoint and no model; give the file to import");
  }
  const std::string extension = ExtensionOf(given);
  if (IsForeign(extension)) {
    return Unusable(given, absl::StrCat("a ", extension,
                                        " file cannot be read; `embank import "
                                        "--help` lists the formats"));
  }
  Input input{extension == ".npy"           ? Format::kNpy
              : extension == ".safetensors" ? Format::kSafetensors
                                            : Format::kText};
  const fs::file_status status = StatusOf(given);
  if (given == "-" || (fs::exists(status) && !fs::is_regular_file(status))) {
    return Unusable(given, "a pipe or device cannot be read twice; save its contents to a file");
  }
  if (status.type() == fs::file_type::not_found) {
    ASSIGN_OR_RETURN(input.paths, FindShards(given));
    // The files of a model whose index is missing count from 1.
    const auto count = static_cast<int>(input.paths.size());
    if (input.format == Format::kSafetensors && count > 0 &&
        !fs::exists(StatusOf(input.paths[0]))) {
      const std::string last = ShardPath(WithoutShardSuffix(input.paths[0]), count, count);
      input.split_by_tensor = fs::exists(StatusOf(last));
      if (input.split_by_tensor) input.paths[0] = last;
    }
  }
  if (input.paths.empty()) input.paths = {given};
  return input;
}

absl::StatusOr<Output> PlanOutput(const std::string& given) {
  const fs::path path = given;
  const fs::file_status status = StatusOf(path);
  if (given == "-" || !path.has_filename() ||
      (fs::exists(status) && !fs::is_regular_file(status))) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' is a folder, pipe or device; name a file, or the prefix of a "
                        "checkpoint such as out/ckpt",
                        given));
  }
  const std::string extension = ExtensionOf(path);
  if (IsForeign(extension) || std::ranges::count(kReadOnlyExtensions, extension) > 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: a %s file cannot be written; `embank export --help` lists the formats",
                        given, extension));
  }
  if (extension == ".npy") return Output{Format::kNpy, given};
  if (extension == ".safetensors") return Output{Format::kSafetensors, given};
  if (extension == ".vec" || extension == ".txt") return Output{Format::kText, given};
  return Output{Format::kTensorFlow, std::string(absl::StripSuffix(given, ".index"))};
}

std::string ShardPath(const std::string& path, int shard, int shards) {
  const std::string extension = fs::path(path).extension();
  return ShardedName(absl::StripSuffix(path, extension), shard, shards) + extension;
}

bool IsOneOfShards(const std::string& path) {
  const int shards = ShardCountOf(path);
  return shards > 1 && fs::exists(StatusOf(ShardPath(WithoutShardSuffix(path), 0, shards)));
}

}  // namespace embank::formats
