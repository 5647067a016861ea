#include "src/formats/tensor_source.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/errors.h"
#include "src/formats/hash_tables.h"
#include "src/formats/tensor_reader.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

std::string SomeOf(std::span<const std::string> keys) {
  constexpr size_t kMostShown = 5;
  const auto quote = [](std::string* out, const std::string& key) { out->append(Quoted(key)); };
  return absl::StrJoin(keys.first(std::min(keys.size(), kMostShown)), ", ", quote) +
         (keys.size() > kMostShown ? ", ..." : "");
}

absl::StatusOr<std::string> OnlyTable(const TensorFile& file, const std::string& name) {
  std::vector<std::string> tables = FindTables(file);
  if (std::string key = FindTableNamed(file, name); !key.empty()) return key;
  if (tables.size() == 1) return tables.front();
  // If the file has only one tensor it is chosen anyway, so that the error says what is wrong with
  // it.
  if (file.tensors.size() == 1) return file.tensors.begin()->first;
  if (tables.empty()) {
    return Unusable(file.path, "it has no matrix of floating-point numbers; see --list");
  }
  // A whole model has many matrices, of which its embeddings are the ones to show.
  std::ranges::sort(tables, {}, [](const std::string& key) {
    return std::pair(!absl::StrContains(key, "emb"), key);
  });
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
  if (role == kIds) {
    if (!IsInteger(tensor.dtype) && tensor.dtype != DType::kString) {
      return wrong("use integers or strings");
    }
    if (tensor.columns() > 1) return wrong("a row has one id, so join the parts of each key");
  } else if (role == kZeroPoints) {
    if (!IsInteger(tensor.dtype)) return wrong("use integers");
  } else if (!IsFloat(tensor.dtype) && !(role == kParameters && tensor.dtype == DType::kInt8)) {
    return wrong("use float16, bfloat16, float32 or float64");
  }
  if (role == kParameters) {
    const bool has_scalars = tensor.shape.size() == 1 && !HashTableKeys(file, key).empty();
    if ((tensor.shape.size() == 2 || has_scalars) && tensor.columns() >= 1 &&
        tensor.columns() <= kMaxDim) {
      return absl::OkStatus();
    }
    return wrong(absl::StrFormat("use a matrix of [rows, dim] with dim from 1 to %d", kMaxDim));
  }
  const int64_t width = IsSlot(role) ? weights.columns() : 1;
  const bool row_wise = role == "accumulators" && tensor.columns() == 1;
  const std::string own_keys = IsSlot(role) ? HashTableKeys(file, key) : "";
  if (tensor.shape.empty() || tensor.shape.size() > 2 ||
      (tensor.rows() != weights.rows() && own_keys.empty()) ||
      (tensor.columns() != width && !row_wise)) {
    return wrong(absl::StrFormat("use [%d, %d], to go with the weights", weights.rows(), width));
  }
  if (tensor.shuffle.has_value() != weights.shuffle.has_value()) {
    return wrong("SparseCore's layouts tell the order of its rows or of the weights, but not both");
  }
  return own_keys.empty() ? absl::OkStatus() : CheckTensor(file, kIds, own_keys, tensor);
}

class TensorSource final : public RowSource {
 public:
  TensorSource(const TensorFile& file, const Roles& roles, std::optional<PairedRows> paired,
               FileOpener open)
      : path_(file.path), open_(std::move(open)), paired_(std::move(paired)) {
    for (const auto& [role, key] : roles) {
      const Tensor& tensor = file.tensors.at(key);
      if (role == kEvictedIds) {
        evicted_.emplace(key, tensor, open_);
        facts_.evicted_ids = tensor.rows();
        continue;
      }
      if (role == kIds && paired_) continue;
      readers_.try_emplace(role, key, tensor, open_);
      bytes_per_row_ += tensor.columns() * NamesOf(tensor.dtype).bytes;
      if (IsSlot(role)) facts_.slot_widths[role] = tensor.columns();
    }
    const Tensor& weights = readers_.at(kParameters).tensor();
    facts_.rows = rows_ = paired_ ? std::ssize(paired_->ids) : weights.rows();
    facts_.dim = weights.columns();
    facts_.has_ids = roles.contains(kIds);
    if (const std::optional<std::string> record = RecordOf(file, roles.at(kParameters))) {
      const auto definition = file.metadata.find(*record + kDefinitionMetadata);
      if (definition != file.metadata.end()) facts_.definition = definition->second;
      const auto source = file.metadata.find(*record + kSourceMetadata);
      if (source != file.metadata.end()) facts_.source = source->second;
    }
  }

  const Facts& facts() const override { return facts_; }
  uint64_t bytes_done() const override { return next_row_ * bytes_per_row_; }
  uint64_t bytes_total() const override { return rows_ * bytes_per_row_; }

  std::vector<std::string> Notes() const override {
    return paired_ ? paired_->notes : std::vector<std::string>();
  }

  void SetInitialValue(const std::string& slot, float value) override { initial_[slot] = value; }

  void Rewind() override {
    next_row_ = 0;
    for (auto& [role, reader] : readers_) reader = {reader.key(), reader.tensor(), open_};
  }

  absl::Status Next(size_t rows, RowBatch& batch) override {
    batch.rows = std::min<uint64_t>(rows, rows_ - next_row_);
    const std::span<int64_t> ids = ResizeToNumbers<int64_t>(batch.ids, batch.rows);
    if (paired_) {
      std::copy_n(paired_->ids.begin() + next_row_, ids.size(), ids.begin());
    } else if (facts_.has_ids) {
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
      // Rows that were read out of order would all be read again, which would stall a load.
      if (!verified_ || !(reader.tensor().shuffle || PairedRowsOf(role)))
        RETURN_IF_ERROR(reader.Verify());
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
  // Null if the tensor's rows are in the order of the ids.
  const int64_t* PairedRowsOf(const std::string& role) const {
    return paired_ && paired_->rows.contains(role) ? paired_->rows.at(role).data() : nullptr;
  }

  absl::Status ReadFloats(const std::string& role, std::span<float> values) {
    TensorReader& reader = readers_.at(role);
    const int64_t* rows = PairedRowsOf(role);
    if (rows == nullptr) return reader.Read(next_row_, values);
    const size_t width = reader.tensor().columns();
    for (rows += next_row_; !values.empty();) {
      size_t run = 1;
      if (*rows == PairedRows::kMissing) {
        std::ranges::fill(values.first(width), initial_[role]);
      } else {
        while (run * width < values.size() && rows[run] == rows[run - 1] + 1) ++run;
        RETURN_IF_ERROR(reader.Read(*rows, values.first(run * width)));
      }
      rows += run;
      values = values.subspan(run * width);
    }
    return absl::OkStatus();
  }

  absl::Status ReadValues(const std::string& role, size_t rows, std::string& bytes) {
    TensorReader& reader = readers_.at(role);
    const int64_t width = reader.tensor().columns();
    const std::span<float> values = ResizeToNumbers<float>(bytes, rows * width);
    RETURN_IF_ERROR(reader.tensor().dtype == DType::kInt8 ? Dequantize(rows, values)
                                                          : ReadFloats(role, values));
    // A loop that never leaves early is one that the compiler vectorizes.
    const auto is_wrong = [](float value) { return !std::isfinite(value); };
    if (std::ranges::count_if(values, is_wrong) == 0) return absl::OkStatus();
    RETURN_IF_ERROR(reader.Verify());  // Damage is the likelier cause.
    const int64_t index = std::ranges::find_if(values, is_wrong) - values.begin();
    const int64_t row = next_row_ + index / width;
    const int64_t* stored = PairedRowsOf(role);
    return Unusable(path_, absl::StrFormat("tensor %s has %g at row %d, column %d, as a float32; "
                                           "save only finite values",
                                           Quoted(reader.key()), values[index],
                                           stored != nullptr ? stored[row] : row, index % width));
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
  const std::optional<PairedRows> paired_;
  std::map<std::string, float> initial_;         // By slot.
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
                                                           const Roles& roles, FileOpener open,
                                                           const BucketMarkers& markers) {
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
  // Only an export writes a plain slot in the order of a hash table's keys.
  const bool order_unknown = !HashTableKeys(file, key).empty() && !RecordOf(file, key);
  for (const auto& [role, other] : roles) {
    if (!order_unknown || !IsSlot(role) || !HashTableKeys(file, other).empty()) continue;
    return Unusable(file.path,
                    absl::StrFormat("tensor %s has no keys, so its rows cannot be paired "
                                    "with those of the hash table %s; give a hash table "
                                    "for the %s, or pass --weights-only",
                                    Quoted(other), Quoted(key), role));
  }
  ASSIGN_OR_RETURN(std::optional<PairedRows> paired, PairRows(file, roles, markers, open));
  return std::make_unique<TensorSource>(file, roles, std::move(paired), std::move(open));
}

}  // namespace embank::formats
