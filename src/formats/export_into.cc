#include "src/formats/export_into.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/tensor_source.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// Has the request write the tensors in `saved` and no others. Returns what that leaves out.
std::vector<std::string> AdoptKeys(ExportRequest& request, const Roles& saved) {
  std::vector<std::string> notes;
  std::erase_if(request.slots, [&](const std::string& slot) {
    if (saved.contains(slot) || request.keys.contains(slot)) return false;
    if (!request.weights_only) {
      notes.push_back(absl::StrCat("the checkpoint has no ", slot, ", so they are left out"));
    }
    return true;
  });
  for (const auto& [role, key] : saved) {
    const bool written = request.dtype == DType::kFloat32 && !request.weights_only &&
                         std::ranges::count(request.slots, role) > 0;
    if (!IsSlot(role) || written || request.keys.contains(role)) {
      request.keys[role] = key;
    } else {
      notes.push_back(
          absl::StrFormat("the export has no %s, so %s stays as it is", role, Quoted(key)));
    }
  }
  return notes;
}

absl::Status FitColumn(const ExportRequest& request, const TensorFile& checkpoint, Column& column) {
  const auto found = checkpoint.tensors.find(column.key);
  if (found == checkpoint.tensors.end()) return absl::OkStatus();
  const Tensor& saved = found->second;
  const std::vector<int64_t> shape = column.Shape(request.dynamic ? saved.rows() : request.rows);
  // A hash table of scalars has a vector of them, and so has a slot with one value for each row.
  if (saved.shape.size() == 1 && column.width == 1) column.width.reset();
  if (saved.dtype == column.dtype && saved.shape == column.Shape(shape.front())) {
    return absl::OkStatus();
  }
  return Unusable(
      checkpoint.path,
      absl::StrFormat("tensor %s is %s %s, and table %s would make it %s %s, which the job could "
                      "not restore; export to a new checkpoint, or correct --tensor or --dtype",
                      Quoted(column.key), NamesOf(saved.dtype).name, ShapeText(saved.shape),
                      Quoted(request.name), NamesOf(column.dtype).name, ShapeText(shape)));
}

}  // namespace

absl::StatusOr<ExportPlan> PlanExportInto(ExportRequest request, const TensorFile& checkpoint) {
  const bool named = request.keys.contains(kParameters);
  const std::string key = named ? FindKey(checkpoint, request.keys.at(kParameters))
                                : FindTableNamed(checkpoint, request.name);
  if (key.empty() && named) {
    ASSIGN_OR_RETURN(ExportPlan plan, PlanExport(request));
    for (Column& column : plan.columns) RETURN_IF_ERROR(FitColumn(request, checkpoint, column));
    plan.notes.push_back(absl::StrFormat("the checkpoint had no tensor %s, so it is added",
                                         Quoted(request.keys.at(kParameters))));
    return plan;
  }
  if (key.empty()) {
    return Unusable(checkpoint.path,
                    absl::StrFormat("it has no table named %s, or several; give the key with "
                                    "--tensor, as `embank import --list` shows it",
                                    Quoted(request.name)));
  }

  request.keys[kParameters] = key;
  ASSIGN_OR_RETURN(const Roles saved,
                   SelectTable(checkpoint, {request.name, request.keys, request.weights_only}));
  if (saved.contains(kIds) != request.dynamic) {
    return Unusable(
        checkpoint.path,
        absl::StrFormat("tensor %s has %s, and table %s has %s; export to a new "
                        "checkpoint, or correct --tensor",
                        Quoted(key), request.dynamic ? "no ids" : "ids", Quoted(request.name),
                        request.dynamic ? "them" : "a fixed vocabulary"));
  }
  std::vector<std::string> notes = AdoptKeys(request, saved);
  if (!request.dynamic) {
    ASSIGN_OR_RETURN(const Partitioning found,
                     FindPartitioning({Format::kTensorFlow, {request.output.path}}, checkpoint, key,
                                      request.order));
    if (found.parts > 1) request.shards = static_cast<int>(found.parts);
    request.order.given = found.order;
    if (!found.note.empty()) notes.push_back(found.note);
  }
  request.record = RecordOf(checkpoint, key);
  ASSIGN_OR_RETURN(ExportPlan plan, PlanExport(request));
  const bool in_stack = checkpoint.tensors.at(key).shuffle.has_value();
  for (Column& column : plan.columns) RETURN_IF_ERROR(FitColumn(request, checkpoint, column));
  for (const Column& column : plan.columns) {
    if (!checkpoint.tensors.contains(column.key)) {
      return Unusable(
          checkpoint.path,
          absl::StrFormat("it has no tensor %s; export to a new checkpoint", Quoted(column.key)));
    }
    const Tensor& tensor = checkpoint.tensors.at(column.key);
    if (tensor.shuffle.has_value() != in_stack || (in_stack && tensor.dtype != DType::kFloat32)) {
      return Unusable(checkpoint.path,
                      absl::StrFormat("tensor %s is not float32 and stacked as the weights are; "
                                      "pass --weights-only, or export to a new checkpoint",
                                      Quoted(column.key)));
    }
    if (in_stack) plan.stacks.push_back(tensor);
  }
  plan.notes.insert(plan.notes.end(), notes.begin(), notes.end());
  return plan;
}

}  // namespace embank::formats
