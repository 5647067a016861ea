#include "src/formats/tensor_source.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/errors.h"
#include "src/formats/tensor_reader.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

bool IsSlot(const std::string& role) { return std::ranges::count(SlotNames(), role) > 0; }

std::string SomeOf(std::span<const std::string> keys) {
  constexpr size_t kMostShown = 5;
  const auto quote = [](std::string* out, const std::string& key) { out->append(Quoted(key)); };
  return absl::StrJoin(keys.first(std::min(keys.size(), kMostShown)), ", ", quote) +
         (keys.size() > kMostShown ? ", ..." : "");
}

absl::StatusOr<std::string> OnlyTable(const TensorFile& file, const std::string& name) {
  const std::vector<std::string> tables = FindTables(file);
  if (tables.size() == 1) return tables.front();
  // If the file has only one tensor it is chosen anyway, so that the error says what is wrong with
  // it.
  if (file.tensors.size() == 1) return file.tensors.begin()->first;
  if (tables.empty()) {
    return Unusable(file.path, "it has no matrix of floating-point numbers; see --list");
  }
  if (std::string key = FindKey(file, name); std::ranges::count(tables, key) > 0) return key;
  if (std::ranges::count(tables, name, ShortName) == 1) {
    return *std::ranges::find(tables, name, ShortName);
  }
  return Unusable(file.path, absl::StrFormat("it has %d tables (%s); choose one with --tensor",
                                             tables.size(), SomeOf(tables)));
}

absl::Status CheckTensor(const TensorFile& file, const std::string& role, const std::string& key,
                         const Tensor& weights) {
  const Tensor& tensor = file.tensors.at(key);
  const auto wrong = [&](absl::string_view remedy) {
    return Unusable(file.path,
                    absl::StrFormat("tensor %s, for the %s, is %s %s; %s", Quoted(key), role,
                                    NamesOf(tensor.dtype).name, ShapeText(tensor.shape), remedy));
  };
  if (role == kEvictedIds) {
    return IsInteger(tensor.dtype) && tensor.shape.size() == 1 ? absl::OkStatus()
                                                               : wrong("use a vector of integers");
  }
  if (role == kIds || role == kZeroPoints) {
    if (!IsInteger(tensor.dtype)) return wrong("use integers");
  } else if (!IsFloat(tensor.dtype) && !(role == kParameters && tensor.dtype == DType::kInt8)) {
    return wrong("use float16, bfloat16, float32 or float64");
  }
  if (role == kParameters) {
    if (tensor.shape.size() == 2 && tensor.columns() >= 1 && tensor.columns() <= kMaxDim) {
      return absl::OkStatus();
    }
    return wrong(absl::StrFormat("use a matrix of [rows, dim] with dim from 1 to %d", kMaxDim));
  }
  const int64_t width = IsSlot(role) ? weights.columns() : 1;
  const bool row_wise = role == "accumulators" && tensor.columns() == 1;
  if (tensor.shape.empty() || tensor.shape.size() > 2 || tensor.rows() != weights.rows() ||
      (tensor.columns() != width && !row_wise)) {
    return wrong(absl::StrFormat("use [%d, %d], to go with the weights", weights.rows(), width));
  }
  if (tensor.shuffle.has_value() != weights.shuffle.has_value()) {
    return wrong("SparseCore's layouts tell the order of its rows or of the weights, but not both");
  }
  return absl::OkStatus();
}

class TensorSource final : public RowSource {
 public:
  TensorSource(const TensorFile& file, const Roles& roles, FileOpener open)
      : path_(file.path), open_(std::move(open)) {
    for (const auto& [role, key] : roles) {
      const Tensor& tensor = file.tensors.at(key);
      if (role == kEvictedIds) {
        evicted_.emplace(key, tensor, open_);
        facts_.evicted_ids = tensor.rows();
        continue;
      }
      readers_.try_emplace(role, key, tensor, open_);
      bytes_per_row_ += tensor.columns() * NamesOf(tensor.dtype).bytes;
      if (IsSlot(role)) facts_.slot_widths[role] = tensor.columns();
    }
    const Tensor& weights = readers_.at(kParameters).tensor();
    facts_.rows = rows_ = weights.rows();
    facts_.dim = weights.columns();
    facts_.has_ids = roles.contains(kIds);
    const auto recorded = file.metadata.find(absl::StrCat(kRoleMetadata, kParameters));
    if (recorded != file.metadata.end() && recorded->second == roles.at(kParameters) &&
        file.metadata.contains(kDefinitionMetadata)) {
      facts_.definition = file.metadata.at(kDefinitionMetadata);
    }
  }

  const Facts& facts() const override { return facts_; }
  uint64_t bytes_done() const override { return next_row_ * bytes_per_row_; }
  uint64_t bytes_total() const override { return rows_ * bytes_per_row_; }

  void Rewind() override {
    next_row_ = 0;
    for (auto& [role, reader] : readers_) reader = {reader.key(), reader.tensor(), open_};
  }

  absl::Status Next(size_t rows, RowBatch& batch) override {
    batch.rows = std::min<uint64_t>(rows, rows_ - next_row_);
    const std::span<int64_t> ids = ResizeToNumbers<int64_t>(batch.ids, batch.rows);
    if (facts_.has_ids) {
      RETURN_IF_ERROR(readers_.at(kIds).Read(next_row_, ids));
    } else {
      std::iota(ids.begin(), ids.end(), next_row_);
    }
    RETURN_IF_ERROR(ReadValues(kParameters, batch.rows, batch.parameters));
    for (const auto& [slot, width] : facts_.slot_widths) {
      RETURN_IF_ERROR(ReadValues(slot, batch.rows, batch.slots[slot]));
    }
    next_row_ += std::ssize(ids);
    if (next_row_ < rows_) return absl::OkStatus();
    for (auto& [role, reader] : readers_) {
      // A stack's checksums cover its other tables too. Reading those again would stall a load.
      if (!verified_ || !reader.tensor().shuffle) RETURN_IF_ERROR(reader.Verify());
    }
    verified_ = true;
    return absl::OkStatus();
  }

  absl::Status VisitEvicted(IdVisitor visit) override {
    if (!evicted_) return absl::OkStatus();
    constexpr int64_t kIdsAtATime = kMiB / sizeof(int64_t);
    const int64_t count = evicted_->tensor().rows();
    std::vector<int64_t> ids;
    for (int64_t first = 0; first < count; first += std::ssize(ids)) {
      ids.resize(std::min(count - first, kIdsAtATime));
      RETURN_IF_ERROR(evicted_->Read(first, ids));
      RETURN_IF_ERROR(visit(ids));
    }
    return evicted_->Verify();
  }

 private:
  absl::Status ReadValues(const std::string& role, size_t rows, std::string& bytes) {
    TensorReader& reader = readers_.at(role);
    const int64_t width = reader.tensor().columns();
    const std::span<float> values = ResizeToNumbers<float>(bytes, rows * width);
    RETURN_IF_ERROR(reader.tensor().dtype == DType::kInt8 ? Dequantize(rows, values)
                                                          : reader.Read(next_row_, values));
    // A loop that never leaves early is one that the compiler vectorizes.
    const auto is_wrong = [](float value) { return !std::isfinite(value); };
    if (std::ranges::count_if(values, is_wrong) == 0) return absl::OkStatus();
    RETURN_IF_ERROR(reader.Verify());  // Damage is the likelier cause.
    const int64_t index = std::ranges::find_if(values, is_wrong) - values.begin();
    return Unusable(path_, absl::StrFormat("tensor %s has %g at row %d, column %d, as a float32; "
                                           "save only finite values",
                                           Quoted(reader.key()), values[index],
                                           next_row_ + index / width, index % width));
  }

  absl::Status Dequantize(size_t rows, std::span<float> values) {
    std::vector<int64_t> quantized(values.size());
    std::vector<int64_t> zero_points(rows);
    std::vector<float> scales(rows);
    RETURN_IF_ERROR(readers_.at(kParameters).Read(next_row_, quantized));
    RETURN_IF_ERROR(readers_.at(kZeroPoints).Read(next_row_, zero_points));
    RETURN_IF_ERROR(readers_.at(kScales).Read(next_row_, scales));
    for (size_t row = 0, i = 0; row < rows; ++row) {
      const auto zero_point = static_cast<float>(zero_points[row]);
      for (const size_t end = i + facts_.dim; i < end; ++i) {
        values[i] = scales[row] * (static_cast<float>(quantized[i]) - zero_point);
      }
    }
    return absl::OkStatus();
  }

  const std::string path_;
  const FileOpener open_;
  std::map<std::string, TensorReader> readers_;  // By role.
  std::optional<TensorReader> evicted_;
  Facts facts_;
  int64_t rows_ = 0;
  uint64_t bytes_per_row_ = 0;
  int64_t next_row_ = 0;
  bool verified_ = false;
};

}  // namespace

absl::StatusOr<Roles> SelectTable(const TensorFile& file, const Selection& selection) {
  Roles roles = selection.roles;
  const bool slots_given = std::ranges::any_of(roles, IsSlot, &Roles::value_type::first);
  if (!roles.contains(kParameters)) {
    ASSIGN_OR_RETURN(roles[kParameters], OnlyTable(file, selection.table));
  }
  const auto resolve = [&](std::string& name) {
    const std::string key = FindKey(file, name);
    if (!file.tensors.contains(key) || (key.empty() && !name.empty())) {
      return absl::NotFoundError(absl::StrFormat("%s has no tensor %s; --list shows those it has",
                                                 file.path, Quoted(name)));
    }
    name = key;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(resolve(roles[kParameters]));
  const std::string key = roles[kParameters];
  const RelatedTensors related = FindRelatedTensors(file, key);
  if (!related.unexplained.empty() && !slots_given && !selection.weights_only) {
    return Unusable(file.path,
                    absl::StrFormat("%s may hold optimizer state of %s, but the names do not tell "
                                    "which; pass --slot NAME=KEY for each slot, or --weights-only",
                                    SomeOf(related.unexplained), Quoted(key)));
  }
  const bool quantized = file.tensors.at(key).dtype == DType::kInt8;
  for (const auto& [role, other] : related.roles) {
    if (IsSlot(role) ? !selection.weights_only
                     : role == kIds || role == kEvictedIds ||
                           (quantized && (role == kScales || role == kZeroPoints))) {
      roles.try_emplace(role, other);
    }
  }
  for (auto& [role, name] : roles) RETURN_IF_ERROR(resolve(name));
  return roles;
}

absl::StatusOr<std::unique_ptr<RowSource>> NewTensorSource(const TensorFile& file,
                                                           const Roles& roles, FileOpener open) {
  const std::string& key = roles.at(kParameters);
  const Tensor& weights = file.tensors.at(key);
  RETURN_IF_ERROR(CheckTensor(file, kParameters, key, weights));
  for (const auto& [role, other] : roles) RETURN_IF_ERROR(CheckTensor(file, role, other, weights));
  if (roles.contains(kEvictedIds) && !roles.contains(kIds)) {
    return Unusable(file.path, "it has evicted ids, but none for its rows; name those with --ids");
  }
  if (weights.dtype == DType::kInt8 && !(roles.contains(kScales) && roles.contains(kZeroPoints))) {
    return Unusable(file.path, absl::StrCat("tensor ", Quoted(key),
                                            " is int8, with no tensors 'scales' and 'zero_points' "
                                            "beside it; save it as floating-point numbers"));
  }
  return std::make_unique<TensorSource>(file, roles, std::move(open));
}

}  // namespace embank::formats
