#include "src/formats/export_origin.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>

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
constexpr char kUnknownOrigin[] = "is not known to be an export of this table";

std::string OriginFileOf(const std::filesystem::path& path) {
  return path.parent_path() / absl::StrCat(".", path.filename().string(), ".embank-export");
}

// A program that writes over a file in place leaves its attributes, but changes its time.
absl::StatusOr<std::string> OriginRecord(const ExportPlan& plan, const std::string& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) return FileError("examine", path, errno);
  return absl::StrFormat("namespace %s\ntable %s\nbytes %d\nmodified %d.%09d\n",
                         plan.namespace_name, plan.table, facts.st_size, facts.st_mtim.tv_sec,
                         facts.st_mtim.tv_nsec);
}

bool HasOriginRecord(const ExportPlan& plan, const std::string& path) {
  const absl::StatusOr<std::string> record = OriginRecord(plan, path);
  if (!record.ok()) return false;
  std::string found(record->size(), '\0');
  if (getxattr(path.c_str(), kOriginAttribute, found.data(), found.size()) < 0) {
    const absl::StatusOr<std::unique_ptr<FileReader>> file = OpenLocalFile(OriginFileOf(path));
    if (file.ok()) found = ReadBytes(**file, 0, found.size()).value_or("");
  }
  return found == *record;
}

// Empty if the metadata has no definition with a name.
std::string RecordedTableName(const Metadata& metadata) {
  const auto json = metadata.find(kDefinitionMetadata);
  google::protobuf::Struct definition;
  if (json == metadata.end() ||
      !google::protobuf::util::JsonStringToMessage(json->second, &definition).ok()) {
    return "";
  }
  return (*definition.mutable_fields())["name"].string_value();
}

// What a checkpoint or a .safetensors file has besides an export of the plan's table, if anything.
std::string ForeignTensors(const ExportPlan& plan, const std::string& path) {
  const absl::StatusOr<TensorFile> file = OpenTensors({plan.output.format, {path}});
  if (!file.ok()) return kUnknownOrigin;
  // Another program may have loaded an export, and saved it with more tensors.
  std::set<std::string> exported = {kObjectGraphKey};
  for (const auto& [key, value] : file->metadata) {
    exported.insert(key);
    if (key.starts_with(kRoleMetadata)) exported.insert(value);
  }
  std::vector<std::string> others;
  for (const auto& [key, tensor] : file->tensors) {
    if (!exported.contains(key)) others.push_back(key);
  }
  if (others.size() == 1) return "holds the tensor " + Quoted(others.front());
  if (!others.empty()) {
    return absl::StrFormat("holds %d tensors such as %s", others.size(), Quoted(others.front()));
  }
  const std::string table = RecordedTableName(file->metadata);
  if (table.empty()) return kUnknownOrigin;
  if (table != plan.table) return "is an export of table " + Quoted(table);
  // Release 0.1.0 recorded no namespace.
  const auto space = file->metadata.find(kNamespaceMetadata);
  if (space == file->metadata.end() || space->second == plan.namespace_name) return "";
  return "is an export from namespace " + Quoted(space->second);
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

std::vector<ForeignFile> FindForeignFiles(const ExportPlan& plan) {
  const auto& [format, whole] = plan.output;
  // Whether a checkpoint may be replaced is decided by its index, for all data files with its
  // prefix, including those left by an export with another number of shards.
  if (const std::string index = BundleIndexPath(whole);
      format == Format::kTensorFlow && IsOccupied(index)) {
    const std::string contents = IsPlainFile(index) ? ForeignTensors(plan, whole) : kUnknownOrigin;
    if (contents.empty()) return {};
    return {{index, contents}};
  }
  std::vector<ForeignFile> files;
  for (int shard = 0; shard < plan.shards.value_or(1); ++shard) {
    const std::string path = plan.PathOfShard(shard);
    if (!IsOccupied(path) || (HasOneArray(format) && HasOriginRecord(plan, path))) continue;
    const std::string contents = format == Format::kSafetensors && IsPlainFile(path)
                                     ? ForeignTensors(plan, path)
                                     : kUnknownOrigin;
    if (!contents.empty()) files.push_back({path, contents});
  }
  return files;
}

absl::Status RecordOrigin(const ExportPlan& plan, const std::string& path) {
  if (!HasOneArray(plan.output.format)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string record, OriginRecord(plan, path));
  if (setxattr(path.c_str(), kOriginAttribute, record.data(), record.size(), 0) == 0) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Create(OriginFileOf(path)));
  RETURN_IF_ERROR(file->Write(0, record));
  RETURN_IF_ERROR(file->Close());
  return file->Commit();
}

}  // namespace embank::formats
