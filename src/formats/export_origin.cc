#include "src/formats/export_origin.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/bundle_writer.h"
#include "src/formats/errors.h"
#include "src/formats/input.h"
#include "src/formats/output_file.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr char kOriginAttribute[] = "user.embank.export";
constexpr uint64_t kMaxOriginBytes = 4096;
// The last line of the record of a text file.
constexpr char kLinesStartWithIds[] = "first ids\n";
constexpr char kLinesStartWithTokens[] = "first tokens\n";
constexpr char kUnknownOrigin[] = "is not known to be an export of this table";

std::string OriginFileOf(const std::filesystem::path& path) {
  return path.parent_path() / absl::StrCat(".", path.filename().string(), ".embank-export");
}

std::string TableLines(const ExportPlan& plan) {
  return absl::StrFormat("namespace %s\ntable %s\n", plan.namespace_name, plan.table);
}

// A program that writes over a file in place leaves its attributes, but changes its time.
absl::StatusOr<std::string> FileLines(const std::string& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) return FileError("examine", path, errno);
  return absl::StrFormat("bytes %d\nmodified %d.%09d\n", facts.st_size, facts.st_mtim.tv_sec,
                         facts.st_mtim.tv_nsec);
}

// Empty if the file has none, or has changed since.
std::string ReadOriginRecord(const std::string& path) {
  std::string record(kMaxOriginBytes, '\0');
  const ssize_t bytes = getxattr(path.c_str(), kOriginAttribute, record.data(), record.size());
  record.resize(std::max<ssize_t>(bytes, 0));
  if (bytes < 0) {
    const absl::StatusOr<std::unique_ptr<FileReader>> file = OpenLocalFile(OriginFileOf(path));
    if (file.ok()) {
      record = ReadBytes(**file, 0, std::min((*file)->size(), kMaxOriginBytes)).value_or("");
    }
  }
  const absl::StatusOr<std::string> lines = FileLines(path);
  return lines.ok() && absl::StrContains(record, "\n" + *lines) ? record : "";
}

// Empty if the record has no definition with a name.
std::string RecordedTableName(const Metadata& metadata, const std::string& record) {
  const auto json = metadata.find(record + kDefinitionMetadata);
  google::protobuf::Struct definition;
  if (json == metadata.end() ||
      !google::protobuf::util::JsonStringToMessage(json->second, &definition).ok()) {
    return "";
  }
  return (*definition.mutable_fields())["name"].string_value();
}

// What a checkpoint or a .safetensors file has besides an export of the plans' tables, if anything.
std::string ForeignTensors(std::span<const ExportPlan> plans, const std::string& path) {
  const absl::StatusOr<TensorFile> file = OpenTensors({plans.front().output.format, {path}});
  if (!file.ok()) return kUnknownOrigin;
  const std::map<std::string, std::string> records = RecordsOf(*file);
  // Another program may have loaded an export, and saved it with more tensors.
  std::set<std::string> exported = {kObjectGraphKey};
  for (const auto& [key, value] : file->metadata) exported.insert(key);
  for (const auto& [weights, record] : records) {
    for (const auto& [role, key] : RecordedRoles(*file, record)) {
      exported.insert({key, KeysBesideValues(key)});
    }
  }
  std::vector<std::string> others;
  for (const auto& [key, tensor] : file->tensors) {
    if (!exported.contains(key)) others.push_back(key);
  }
  if (!others.empty()) {
    return absl::StrCat(
        "holds ",
        others.size() == 1 ? "the tensor" : absl::StrCat(others.size(), " tensors such as"), " ",
        Quoted(others.front()),
        plans.front().output.format == Format::kTensorFlow ? " (--into would keep them)" : "");
  }
  for (const auto& [weights, record] : records) {
    const std::string table = RecordedTableName(file->metadata, record);
    if (table.empty()) return kUnknownOrigin;
    if (std::ranges::count(plans, table, &ExportPlan::table) == 0) {
      return "is an export of table " + Quoted(table);
    }
    // Release 0.1.0 recorded no namespace.
    const auto space = file->metadata.find(record + kNamespaceMetadata);
    if (space != file->metadata.end() && space->second != plans.front().namespace_name) {
      return "is an export from namespace " + Quoted(space->second);
    }
  }
  return records.empty() ? kUnknownOrigin : "";
}

// Whether renaming a file to `path` would destroy something.
bool IsOccupied(const std::string& path) {
  struct stat facts = {};
  return lstat(path.c_str(), &facts) == 0 && !(S_ISREG(facts.st_mode) && facts.st_size == 0);
}

// Opening a pipe would block.
bool IsPlainFile(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown);
}

}  // namespace

std::vector<ForeignFile> FindForeignFiles(std::span<const ExportPlan> plans) {
  const auto& [format, whole] = plans.front().output;
  // Whether a checkpoint may be replaced is decided by its index, for all data files with its
  // prefix, including those left by an export with another number of shards.
  if (const std::string index = BundleIndexPath(whole);
      format == Format::kTensorFlow && IsOccupied(index)) {
    const std::string contents = IsPlainFile(index) ? ForeignTensors(plans, whole) : kUnknownOrigin;
    if (contents.empty()) return {};
    return {{index, contents}};
  }
  std::vector<ForeignFile> files;
  for (const ExportPlan& plan : plans) {
    for (int shard = 0; shard < plan.shards.value_or(1); ++shard) {
      const std::string path = plan.PathOfShard(shard);
      if (!IsOccupied(path)) continue;
      if (HasOneArray(format) && ReadOriginRecord(path).starts_with(TableLines(plan))) continue;
      const std::string contents = format == Format::kSafetensors && IsPlainFile(path)
                                       ? ForeignTensors(plans, path)
                                       : kUnknownOrigin;
      if (!contents.empty()) files.push_back({path, contents});
    }
  }
  return files;
}

absl::Status RecordOrigin(const ExportPlan& plan, const std::string& path) {
  if (!HasOneArray(plan.output.format)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string lines, FileLines(path));
  std::string record = TableLines(plan) + lines;
  if (plan.output.format == Format::kText) {
    record += plan.has_tokens ? kLinesStartWithTokens : kLinesStartWithIds;
  }
  if (setxattr(path.c_str(), kOriginAttribute, record.data(), record.size(), 0) == 0) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Create(OriginFileOf(path)));
  RETURN_IF_ERROR(file->Write(0, record));
  RETURN_IF_ERROR(file->Close());
  return file->Commit();
}

std::optional<Tokens> RecordedTokens(const std::string& path) {
  const std::string record = ReadOriginRecord(path);
  if (record.ends_with(kLinesStartWithIds)) return Tokens::kIntegers;
  return record.ends_with(kLinesStartWithTokens) ? std::optional(Tokens::kText) : std::nullopt;
}

}  // namespace embank::formats
