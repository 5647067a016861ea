#include "src/formats/partitions.h"

#include <filesystem>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/tensorflow.pb.h"
#include "src/formats/variable_names.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::formats {
namespace {

constexpr uint64_t kMaxGraphBytes = 256 * kMiB;

// The runs of rows in which a tensor is stored, if they have the sizes that both orders give.
int64_t CountParts(const Tensor& tensor) {
  std::set<int64_t> starts;
  for (const Block& block : *tensor.blocks) {
    if (block.rows > 0) starts.insert(block.first_row);
  }
  if (starts.size() < 2 || tensor.shuffle) return 1;
  const Shuffle shuffle = ModShuffle(tensor.rows(), std::ssize(starts));
  int64_t part = 0;
  for (const int64_t start : starts) {
    if (start != shuffle.StoredRow(part++)) return 1;
  }
  return part;
}

// A lookup gathers from each partition the ids that a DynamicPartition has sent there. Under mod
// that op is steered by a remainder, and under div by the larger of two quotients.
class LookupGraph {
 public:
  explicit LookupGraph(const tf::MetaGraph::Graph& graph) {
    for (const Node& node : graph.node()) nodes_[node.name()] = &node;
  }

  void AddOrdersOf(const std::string& key, std::set<RowOrder>& orders) const {
    for (const auto& [name, node] : nodes_) {
      if (!absl::StrContains(node->op(), "Gather")) continue;
      const Node& split = Source(*node, 1);
      if (split.op() != "DynamicPartition" ||
          !Source(*node, 0).name().starts_with(key + "/part_")) {
        continue;
      }
      const std::string& op = Source(split, 1).op();
      if (op == "FloorMod" || op == "Mod") orders.insert(RowOrder::kMod);
      if (op == "Maximum") orders.insert(RowOrder::kDiv);
    }
  }

 private:
  using Node = tf::MetaGraph::Node;

  // The op that computes an input, past those that only pass it on. An empty one if there is none.
  const Node& Source(const Node& of, int input) const {
    constexpr int kMostSteps = 8;
    const Node* node = &of;
    for (int step = 0; step < kMostSteps && input < node->input_size(); ++step, input = 0) {
      const absl::string_view output = node->input(input);
      const auto found = nodes_.find(output.substr(0, output.find(':')));
      if (found == nodes_.end()) break;
      node = found->second;
      const std::string& op = node->op();
      if (op != "Identity" && op != "Cast" && op != "ReadVariableOp") return *node;
    }
    return Node::default_instance();
  }

  absl::flat_hash_map<absl::string_view, const Node*> nodes_;
};

// The file with the graph of a checkpoint or of a SavedModel. It need not exist.
std::string GraphPath(const std::filesystem::path& prefix) {
  if (prefix.filename() == "variables" && prefix.parent_path().filename() == "variables") {
    return prefix.parent_path().parent_path() / "saved_model.pb";
  }
  return prefix.string() + ".meta";
}

absl::StatusOr<std::set<RowOrder>> OrdersInGraph(const std::string& path, const std::string& key) {
  std::set<RowOrder> orders;
  if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) return orders;
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, OpenLocalFile(path));
  if (file->size() > kMaxGraphBytes) return orders;
  ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(*file, 0, file->size()));
  tf::SavedModel model;
  if (!(path.ends_with(".meta") ? model.add_meta_graphs()->ParseFromString(bytes)
                                : model.ParseFromString(bytes))) {
    return Unusable(path, absl::StrFormat("it is damaged, so it cannot tell the order of the rows "
                                          "of %s; pass --partitions div or --partitions mod",
                                          Quoted(key)));
  }
  for (const tf::MetaGraph& graph : model.meta_graphs()) {
    LookupGraph(graph.graph_def()).AddOrdersOf(key, orders);
  }
  return orders;
}

}  // namespace

Shuffle ModShuffle(int64_t rows, int64_t parts) {
  return {.cores = parts, .rows_per_core = rows / parts, .longer_cores = rows % parts};
}

absl::StatusOr<Partitioning> FindPartitioning(const Input& input, const TensorFile& file,
                                              const std::string& key, const OrderChoice& choice) {
  using enum RowOrder;
  const int64_t parts = CountParts(file.tensors.at(key));
  if (choice.given == kMod && parts == 1) {
    return Unusable(file.path, absl::StrFormat("tensor %s is not stored as partitions of a mod "
                                               "layout; leave out --partitions",
                                               Quoted(key)));
  }
  if (choice.given || parts == 1) return Partitioning{parts, choice.given.value_or(kDiv)};
  if (const std::optional<std::string> record = RecordOf(file, key)) {
    const auto order = file.metadata.find(*record + kPartitionsMetadata);
    return Partitioning{parts,
                        order != file.metadata.end() && order->second == "mod" ? kMod : kDiv};
  }
  // TF2 has no lookup by mod.
  if (input.format != Format::kTensorFlow || absl::StrContains(key, "/.ATTRIBUTES/")) {
    return Partitioning{parts};
  }
  const std::string graph = GraphPath(input.paths.front());
  ASSIGN_OR_RETURN(const std::set<RowOrder> orders, OrdersInGraph(graph, key));
  if (orders.size() > 1) {
    return Unusable(graph, absl::StrFormat("it looks %s up both by div and by mod; choose with "
                                           "--partitions div or --partitions mod",
                                           Quoted(key)));
  }
  const bool assumed = orders.empty();
  const bool mod = assumed ? choice.table_has_mod : orders.contains(kMod);
  const std::string reason =
      !assumed ? "as the lookups in " + graph + " are"
      : mod    ? "as the table's layout is; if the job used div, pass --partitions div"
               : "but no saved graph confirms that; if the job used mod, which is the default of "
                 "TF1's embedding_lookup, pass --partitions mod";
  return Partitioning{parts, mod ? kMod : kDiv, assumed,
                      absl::StrFormat("the %d partitions of %s are taken to be in %s order, %s",
                                      parts, Quoted(key), mod ? "mod" : "div", reason)};
}

}  // namespace embank::formats
