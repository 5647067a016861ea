#include "src/formats/export_plan.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/bundle.h"
#include "src/formats/bundle_writer.h"
#include "src/formats/errors.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr absl::string_view kFullFormats = "a .safetensors file or a TensorFlow checkpoint";

absl::Status CheckFormat(const ExportRequest& request) {
  const Format format = request.output.format;
  const auto cannot_hold = [&](absl::string_view what) {
    return absl::InvalidArgumentError(absl::StrFormat("%s cannot hold %s; export to %s",
                                                      request.output.path, what, kFullFormats));
  };
  if (request.has_tokens && format != Format::kText) {
    return absl::InvalidArgumentError(
        absl::StrCat(request.output.path, " cannot hold tokens; export to a .vec or .txt file"));
  }
  if (request.order.given == RowOrder::kMod &&
      (format != Format::kTensorFlow || request.dynamic || request.shards.value_or(1) < 2 ||
       request.shards > request.rows)) {
    return absl::InvalidArgumentError(
        "--partitions mod needs a TensorFlow checkpoint, a table with a fixed vocabulary, and the "
        "job's number of partitions as --shards");
  }
  if (!HasOneArray(format)) return absl::OkStatus();
  if (request.only_changes) return cannot_hold("the evicted ids of --since-step");
  if (!request.keys.empty()) return cannot_hold("the names that --tensor and --slot give");
  if (format == Format::kNpy && request.dynamic) return cannot_hold("the ids of a dynamic table");
  if (request.dtype == DType::kInt8) return cannot_hold("the scales that go with int8");
  if (request.dtype == DType::kBfloat16 ||
      (request.dtype == DType::kFloat16 && format == Format::kText)) {
    return cannot_hold(NamesOf(request.dtype).name);
  }
  return absl::OkStatus();
}

std::string KeyOf(const ExportRequest& request, const std::string& role) {
  if (request.keys.contains(role)) return request.keys.at(role);
  if (request.output.format != Format::kTensorFlow) return role;
  if (role == kParameters) return request.name;
  return TensorFlowKey(KeyOf(request, kParameters), role, request.slots);
}

absl::Status CheckKeys(const ExportRequest& request, const ExportPlan& plan) {
  for (const auto& [role, key] : request.keys) {
    if (std::ranges::count(plan.roles, role) > 0) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "the export has no %s, only %s; leave that out", role, absl::StrJoin(plan.roles, ", ")));
  }
  std::set<std::string> taken = {"", "__metadata__", kObjectGraphKey};
  for (size_t i = 0; i < plan.columns.size(); ++i) {
    const std::string& key = plan.columns[i].key;
    if (!taken.insert(key).second || key.starts_with(kMetadataPrefix) || !IsUtf8(key) ||
        std::ranges::any_of(key, absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the key %s of the %s is taken, reserved or not text; give another with --tensor or "
          "--slot",
          Quoted(key), plan.roles[i]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string ExportPlan::PathOfShard(int shard) const {
  if (output.format == Format::kTensorFlow) {
    return BundleDataPath(output.path, first_file + shard, files);
  }
  return shards ? ShardPath(output.path, shard, *shards) : output.path;
}

absl::StatusOr<ExportPlan> PlanExport(const ExportRequest& request) {
  RETURN_IF_ERROR(CheckFormat(request));
  const Format format = request.output.format;
  ExportPlan plan{request.output, request.shards, request.dim, request.name,
                  request.namespace_name};
  plan.has_tokens = request.has_tokens;
  plan.order = request.order.given.value_or(RowOrder::kDiv);
  const auto record = [&](const std::string& name, const std::string& value) {
    if (request.record) plan.metadata[*request.record + name] = value;
  };
  const auto add = [&](const std::string& role, DType dtype, std::optional<int64_t> width) {
    plan.columns.push_back({KeyOf(request, role), dtype, width});
    plan.roles.push_back(role);
    record(kRoleMetadata + role, plan.columns.back().key);
  };
  if (request.only_changes) {
    add(kEvictedIds, DType::kInt64, std::nullopt);
    plan.columns.back().own_rows = 0;
  }
  if ((request.dynamic || request.only_changes) && format != Format::kText) {
    add(kIds, DType::kInt64, std::nullopt);
  }
  if (request.dtype == DType::kInt8) add(kScales, DType::kFloat32, std::nullopt);
  add(kParameters, request.dtype, request.dim);
  if (request.dtype == DType::kInt8) add(kZeroPoints, DType::kInt8, std::nullopt);
  record(kDefinitionMetadata, request.definition);
  if (!request.source.empty()) record(kSourceMetadata, request.source);
  record(kNamespaceMetadata, request.namespace_name);
  if (request.order.given && request.shards) {
    record(kPartitionsMetadata, plan.order == RowOrder::kMod ? "mod" : "div");
  }

  if (!request.weights_only && !request.slots.empty()) {
    const std::string slots = absl::StrJoin(request.slots, " and ");
    if (HasOneArray(format)) {
      plan.notes.push_back(
          absl::StrFormat("this format cannot hold the %s; %s can", slots, kFullFormats));
    } else if (request.dtype != DType::kFloat32) {
      plan.notes.push_back(absl::StrCat("the ", slots, " are left out; only float32 keeps them"));
    } else {
      for (const std::string& slot : request.slots) add(slot, DType::kFloat32, request.slot_dim);
    }
  }
  if (format == Format::kText && !request.has_tokens) {
    plan.notes.emplace_back(
        "tables keep no tokens, so each line starts with an id; import a copy of this file with "
        "--integer-tokens, or export with --tokens");
  }
  if (format == Format::kText && request.dynamic) {
    plan.notes.push_back(
        absl::StrFormat("this format cannot hold the initializer; %s can", kFullFormats));
  }
  RETURN_IF_ERROR(CheckKeys(request, plan));
  return plan;
}

}  // namespace embank::formats
