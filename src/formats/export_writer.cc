#include "src/formats/export_writer.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/export_origin.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// The keys of a slot that is a hash table, or nothing. They are the same as the table's ids.
std::string KeysOfSlot(const ExportPlan& plan, size_t column) {
  const bool has_ids = std::ranges::count(plan.roles, kIds) > 0;
  return has_ids && IsSlot(plan.roles[column]) ? KeysBesideValues(plan.columns[column].key) : "";
}

}  // namespace

absl::StatusOr<ExportWriter> ExportWriter::Create(std::vector<ExportPlan> plans,
                                                  const TensorFile* into) {
  ExportWriter writer;
  writer.plans_ = std::move(plans);
  if (writer.plans_.front().output.format == Format::kTensorFlow) {
    RETURN_IF_ERROR(writer.PlanCheckpoint(into));
  }
  return writer;
}

absl::Status ExportWriter::PlanCheckpoint(const TensorFile* into) {
  std::set<std::string> keys;
  std::vector<std::string> added;
  Metadata strings;
  for (ExportPlan& plan : plans_) {
    for (size_t i = 0; i < plan.columns.size(); ++i) {
      for (const std::string& key : {plan.columns[i].key, KeysOfSlot(plan, i)}) {
        if (key.empty()) continue;
        if (!keys.insert(key).second) {
          return absl::InvalidArgumentError(absl::StrFormat(
              "two tensors would have the key %s; give each table once, and a --tensor of its own",
              Quoted(key)));
        }
        if (plan.stacks.empty()) replaced_.insert(key);
        if (into == nullptr || !into->tensors.contains(key)) added.push_back(key);
      }
    }
    strings.insert(plan.metadata.begin(), plan.metadata.end());
    plan.first_file = table_files_;
    if (plan.stacks.empty()) table_files_ += plan.shards.value_or(1);
  }
  std::string graph;
  if (into != nullptr && into->tensors.contains(kObjectGraphKey)) {
    RETURN_IF_ERROR(VisitStrings(*into, kObjectGraphKey, OpenLocalFile,
                                 [&](absl::string_view text) { graph = std::string(text); }));
  }
  if (std::string longer = ExtendObjectGraph(graph, added); !longer.empty()) {
    strings[kObjectGraphKey] = std::move(longer);
  }

  files_ = table_files_;
  if (into != nullptr) {
    ASSIGN_OR_RETURN(kept_, KeptTensors::Open(plans_.front().output.path));
    // The number of data files is part of their names. With another number, the new files replace
    // none of the old ones, at the price of one that is empty.
    files_ += files_ + 1 == kept_->old_files() ? 2 : 1;
  }
  for (ExportPlan& plan : plans_) plan.files = files_;
  index_ = NewBundleIndex(files_);
  for (const auto& [key, value] : strings) {
    AddString(index_, key, value, strings_);
    replaced_.insert(key);
  }
  return absl::OkStatus();
}

absl::Status ExportWriter::BeginTable(int64_t expected_rows) {
  if (begun_ == 0 && kept_) RETURN_IF_ERROR(kept_->Copy(replaced_, table_files_, files_));
  RETURN_IF_ERROR(EndTable());
  const ExportPlan& plan = plans_.at(begun_++);
  rows_in_stack_ = 0;
  if (plan.stacks.empty()) {
    table_ = std::make_unique<TableWriter>(plan, expected_rows, std::exchange(strings_, {}));
  }
  return absl::OkStatus();
}

absl::Status ExportWriter::Append(const TableWriter::Rows& rows) {
  if (table_) return table_->Append(rows);
  const ExportPlan& plan = plans_[begun_ - 1];
  const int64_t first = std::exchange(rows_in_stack_, rows_in_stack_ + std::ssize(rows.ids));
  if (rows_in_stack_ > plan.stacks.front().rows()) {
    return Unusable(plan.output.path, "the table has grown during the export; repeat that");
  }
  for (size_t i = 0; i < plan.stacks.size(); ++i) {
    const std::string& role = plan.roles[i];
    RETURN_IF_ERROR(kept_->WriteIntoStack(
        plan.stacks[i], first, role == kParameters ? rows.parameters : rows.slots.at(role)));
  }
  return absl::OkStatus();
}

absl::Status ExportWriter::EndTable() {
  if (!table_) return absl::OkStatus();
  ASSIGN_OR_RETURN(TableWriter::Written written, std::exchange(table_, nullptr)->Finish());
  std::ranges::move(written.files, std::back_inserter(closed_));
  const ExportPlan& plan = plans_[begun_ - 1];
  if (plan.output.format != Format::kTensorFlow) return absl::OkStatus();
  for (size_t i = 0; i < plan.columns.size(); ++i) {
    AddTensor(index_, plan.columns[i], written.places[i], plan.first_file);
    if (std::string keys = KeysOfSlot(plan, i); !keys.empty()) {
      const size_t ids = std::ranges::find(plan.roles, kIds) - plan.roles.begin();
      AddTensor(index_, {std::move(keys), DType::kInt64}, written.places[ids], plan.first_file);
    }
  }
  return absl::OkStatus();
}

absl::Status ExportWriter::AddFile(const std::string& path, absl::string_view contents) {
  ASSIGN_OR_RETURN(closed_.emplace_back(), OutputFile::Create(path));
  RETURN_IF_ERROR(closed_.back()->Write(0, contents));
  return closed_.back()->Close();
}

absl::Status ExportWriter::WriteCheckpointFiles() {
  const std::string& prefix = plans_.front().output.path;
  if (kept_) {
    ASSIGN_OR_RETURN(closed_.emplace_back(), kept_->Finish(index_));
  }
  if (std::ssize(closed_) < files_) {
    RETURN_IF_ERROR(AddFile(BundleDataPath(prefix, files_ - 1, files_), ""));
  }
  return AddFile(BundleIndexPath(prefix), WriteBundleIndex(index_));
}

absl::StatusOr<std::vector<std::string>> ExportWriter::Finish() {
  RETURN_IF_ERROR(EndTable());
  const ExportPlan& plan = plans_.front();
  const std::string folder = ParentOf(plan.output.path);
  if (plan.output.format == Format::kTensorFlow) RETURN_IF_ERROR(WriteCheckpointFiles());
  std::vector<std::string> paths;
  for (const std::unique_ptr<OutputFile>& file : closed_) {
    // The index must not reach the disk before the names of its data files.
    if (kept_ && file == closed_.back()) RETURN_IF_ERROR(SyncLocal(folder));
    RETURN_IF_ERROR(file->Commit());
    paths.push_back(file->path());
  }
  for (const std::string& path : paths) RETURN_IF_ERROR(RecordOrigin(plan, path));
  RETURN_IF_ERROR(SyncLocal(folder));
  if (kept_) {
    for (const std::string& path : kept_->old_paths()) RETURN_IF_ERROR(RemoveLocal(path));
  }
  return paths;
}

}  // namespace embank::formats
