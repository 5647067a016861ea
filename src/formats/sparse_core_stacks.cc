#include "src/formats/sparse_core_stacks.h"

#include <set>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/tensorflow.pb.h"
#include "src/formats/variable_names.h"

namespace embank::formats {
namespace {

constexpr absl::string_view kLayoutsName = "_sparse_core_table_layouts";
constexpr int64_t kMaxCores = int64_t{1} << 20;
constexpr int64_t kMaxPadding = 4096;  // Columns. TensorFlow pads with fewer than 8.

// The table's part of the stack, if the two go together.
std::optional<Tensor> TableIn(const Tensor& stack, const tf::SparseCoreLayouts::Table& layout) {
  if (stack.shape.size() != 2 || stack.shuffle || layout.unsharded_shape_size() != 2) {
    return std::nullopt;
  }
  const Shuffle shuffle{layout.num_sparse_cores(), layout.total_rows_per_sparse_core_shard(),
                        layout.sparse_core_shard_row_offset(), layout.sparse_core_shard_rotation()};
  const auto [cores, rows_per_core, row_offset, rotation, longer_cores] = shuffle;
  const int64_t rows = layout.unsharded_shape(0);
  const int64_t columns = layout.unsharded_shape(1);
  const bool fits = cores >= 1 && cores <= kMaxCores && rotation >= 0 && rotation <= kMaxCores &&
                    stack.rows() % cores == 0 && stack.rows() / cores == rows_per_core &&
                    rows >= 1 && row_offset >= 0 &&
                    (rows - 1) / cores < rows_per_core - row_offset && columns >= 1 &&
                    columns <= stack.columns() && stack.columns() - columns <= kMaxPadding;
  if (!fits) return std::nullopt;
  return Tensor{stack.dtype, {rows, columns}, stack.blocks, shuffle};
}

}  // namespace

bool IsSparseCoreLayoutsKey(const std::string& key) {
  return key.ends_with(absl::StrCat(kLayoutsName, kVariableSuffix));
}

absl::Status UnstackTables(const std::string& key, const std::string& serialized_layouts,
                           TensorFile& bundle) {
  tf::SparseCoreLayouts layouts;
  if (!layouts.ParseFromString(serialized_layouts)) {
    return Damaged(bundle.path, absl::StrCat("tensor ", Quoted(key), " holds no layouts"));
  }
  const std::string layer = key.substr(0, key.rfind(std::string(kLayoutsName)));
  std::set<std::string> stacked;
  std::map<std::string, Tensor> tables;
  for (const tf::SparseCoreLayouts::Table& layout : layouts.tables()) {
    const std::string stack_path = layer + EscapeAttribute(layout.stacked_table_name());
    const std::string table_path = layer + EscapeAttribute(layout.table_name());
    const std::string stack_key = absl::StrCat(stack_path, kVariableSuffix);
    const auto stack = bundle.tensors.find(stack_key);
    // A layer for serving has unstacked the tables itself, and saves a scalar in the stack's place.
    if (stack != bundle.tensors.end() && stack->second.shape.empty()) continue;
    if (stack == bundle.tensors.end() || !TableIn(stack->second, layout)) {
      return Unusable(
          bundle.path,
          absl::StrFormat("SparseCore's layout of table %s fits no tensor %s, so its rows cannot "
                          "be put in order; restore it into TPUEmbeddingForServing and save that",
                          Quoted(layout.table_name()), Quoted(stack_key)));
    }
    std::vector<std::string> members = KeysUnder(bundle, stack_key);
    members.push_back(stack_key);
    for (const std::string& member : members) {
      if (std::optional<Tensor> table = TableIn(bundle.tensors.at(member), layout)) {
        stacked.insert(member);
        tables.try_emplace(table_path + member.substr(stack_path.size()), *std::move(table));
      }
    }
  }
  for (const std::string& member : stacked) bundle.tensors.erase(member);
  for (auto& [name, table] : tables) bundle.tensors[name] = std::move(table);
  return absl::OkStatus();
}

}  // namespace embank::formats
