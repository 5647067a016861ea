#include "src/formats/hash_tables.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/tensor_reader.h"
#include "src/formats/tokens.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr int64_t kValuesAtATime = int64_t{1} << 16;

// The ids of a tensor's rows.
struct KeyedRows {
  std::vector<int64_t> ids;
  std::optional<std::vector<int64_t>> rows;  // If not all of them have an id.
};

// A DenseHashTable saves its keys as a column, and other tables as a vector.
bool IsDense(const TensorFile& file, const std::string& values, const std::string& keys) {
  const Tensor& tensor = file.tensors.at(keys);
  return HashTableKeys(file, values) == keys && tensor.shape.size() == 2 &&
         std::has_single_bit(static_cast<uint64_t>(tensor.rows()));
}

// Passes whole rows to `visit`, some at a time, and then compares the checksums.
template <typename T, typename Visit>
absl::Status VisitValues(TensorReader reader, Visit visit) {
  const Tensor& tensor = reader.tensor();
  const int64_t step = kValuesAtATime / tensor.columns();
  std::vector<T> values;
  for (int64_t first = 0; first < tensor.rows(); first += step) {
    values.resize(std::min(step, tensor.rows() - first) * tensor.columns());
    RETURN_IF_ERROR(reader.Read(first, std::span(values)));
    visit(std::span<const T>(values));
  }
  return reader.Verify();
}

class KeyReader {
 public:
  KeyReader(const TensorFile& file, const BucketMarkers& markers, const FileOpener& open)
      : file_(file), markers_(markers), open_(open) {}

  absl::StatusOr<KeyedRows> Read(const std::string& values, const std::string& keys) const {
    const bool dense = IsDense(file_, values, keys);
    const Tensor& tensor = file_.tensors.at(keys);
    DenseBuckets buckets;
    if (tensor.dtype == DType::kString) {
      RETURN_IF_ERROR(VisitStrings(file_, keys, open_, [&](absl::string_view key) {
        buckets.keys.push_back(IdOfToken(key));
        if (dense) buckets.hashes.push_back(BucketHash(key));
      }));
    } else {
      RETURN_IF_ERROR(VisitValues<int64_t>({keys, tensor, open_}, [&](auto some) {
        buckets.keys.insert(buckets.keys.end(), some.begin(), some.end());
      }));
    }
    if (!dense) return KeyedRows{std::move(buckets.keys)};

    ASSIGN_OR_RETURN(buckets.zero, ZeroRows(values));
    ASSIGN_OR_RETURN(buckets.empty_key, MarkerOf(markers_.empty_key, keys));
    ASSIGN_OR_RETURN(buckets.deleted_key, MarkerOf(markers_.deleted_key, keys));
    KeyedRows live{.rows = LiveBuckets(buckets)};
    if (!live.rows) {
      return Unusable(file_.path,
                      absl::StrFormat("tensor %s has the buckets of a DenseHashTable, and does not "
                                      "show which of them are free; pass the table's own "
                                      "--empty-key and --deleted-key",
                                      Quoted(keys)));
    }
    for (const int64_t row : *live.rows) live.ids.push_back(buckets.keys[row]);
    return live;
  }

 private:
  absl::StatusOr<std::vector<bool>> ZeroRows(const std::string& values) const {
    const Tensor& tensor = file_.tensors.at(values);
    if (!IsFloat(tensor.dtype)) {
      return Unusable(file_.path, "a DenseHashTable must hold floating-point numbers; save those");
    }
    std::vector<bool> zero;
    RETURN_IF_ERROR(VisitValues<float>({values, tensor, open_}, [&](std::span<const float> rows) {
      for (; !rows.empty(); rows = rows.subspan(tensor.columns())) {
        zero.push_back(std::ranges::count(rows.first(tensor.columns()), 0.0F) == tensor.columns());
      }
    }));
    return zero;
  }

  absl::StatusOr<std::optional<int64_t>> MarkerOf(const std::optional<std::string>& typed,
                                                  const std::string& keys) const {
    if (!typed) return std::nullopt;
    if (file_.tensors.at(keys).dtype == DType::kString) return IdOfToken(*typed);
    if (std::optional<int64_t> key = IntegerOf(*typed)) return key;
    return absl::InvalidArgumentError(absl::StrFormat(
        "the keys in tensor %s are integers, and %s is none; correct --empty-key or --deleted-key",
        Quoted(keys), Quoted(*typed)));
  }

  const TensorFile& file_;
  const BucketMarkers& markers_;
  const FileOpener& open_;
};

// Adds the rows that a slot has for the ids of the weights.
void PairSlot(const std::string& role, const KeyedRows& slot, PairedRows& paired) {
  std::vector<std::pair<int64_t, int64_t>> by_id(slot.ids.size());
  for (size_t i = 0; i < by_id.size(); ++i) {
    by_id[i] = {slot.ids[i], slot.rows ? (*slot.rows)[i] : i};
  }
  std::ranges::sort(by_id);
  std::vector<int64_t>& rows = paired.rows[role];
  rows.reserve(paired.ids.size());
  for (const int64_t id : paired.ids) {
    const auto found = std::ranges::lower_bound(by_id, std::pair(id, int64_t{0}));
    rows.push_back(found != by_id.end() && found->first == id ? found->second
                                                              : PairedRows::kMissing);
  }
  const int64_t missing = std::ranges::count(rows, PairedRows::kMissing);
  if (missing > 0) {
    paired.notes.push_back(
        absl::StrFormat("%d ids have no %s in the file, so those start afresh", missing, role));
  }
  if (const int64_t spare = std::ssize(by_id) - (std::ssize(rows) - missing); spare > 0) {
    paired.notes.push_back(
        absl::StrFormat("%d ids have %s but no weights, and were left out", spare, role));
  }
}

}  // namespace

absl::StatusOr<std::optional<PairedRows>> PairRows(const TensorFile& file, const Roles& roles,
                                                   const BucketMarkers& markers,
                                                   const FileOpener& open) {
  const std::string& weights = roles.at(kParameters);
  Roles keys_of_slots;
  for (const auto& [role, key] : roles) {
    if (std::string keys = HashTableKeys(file, key); IsSlot(role) && !keys.empty()) {
      keys_of_slots[role] = std::move(keys);
    }
  }
  const auto ids = roles.find(kIds);
  const bool has_ids = ids != roles.end();
  const bool has_strings = has_ids && file.tensors.at(ids->second).dtype == DType::kString;
  if (keys_of_slots.empty() && !has_strings && !(has_ids && IsDense(file, weights, ids->second))) {
    return std::nullopt;
  }

  const KeyReader reader(file, markers, open);
  PairedRows paired;
  if (has_ids) {
    ASSIGN_OR_RETURN(KeyedRows keyed, reader.Read(weights, ids->second));
    paired.ids = std::move(keyed.ids);
    if (keyed.rows) {
      const int64_t buckets = file.tensors.at(weights).rows();
      paired.notes.push_back(absl::StrFormat(
          "%d of the DenseHashTable's %d buckets are empty or deleted, and were left out",
          buckets - std::ssize(paired.ids), buckets));
      paired.rows[kParameters] = *std::move(keyed.rows);
    }
  } else {
    // This bounds the rows by the size of the file.
    RETURN_IF_ERROR(TensorReader(weights, file.tensors.at(weights), open).Verify());
    paired.ids.resize(file.tensors.at(weights).rows());
    std::iota(paired.ids.begin(), paired.ids.end(), 0);
  }
  if (has_strings) paired.notes.emplace_back("the keys are strings, so look rows up by those");
  for (const auto& [role, keys] : keys_of_slots) {
    ASSIGN_OR_RETURN(const KeyedRows slot, reader.Read(roles.at(role), keys));
    PairSlot(role, slot, paired);
  }
  return paired;
}

}  // namespace embank::formats
