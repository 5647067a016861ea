#include "src/formats/bundle_writer.h"

#include <google/protobuf/io/coded_stream.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "src/formats/tensorflow.pb.h"
#include "src/formats/variable_names.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"

namespace embank::formats {
namespace {

tf::BundleEntry EntryOf(const Column& column, int64_t rows) {
  tf::BundleEntry entry;
  entry.set_dtype(NamesOf(column.dtype).tensorflow);
  for (const int64_t size : column.Shape(rows)) entry.mutable_shape()->add_dim()->set_size(size);
  return entry;
}

// Builds the objects that the paths in keys lead through.
class GraphBuilder {
 public:
  explicit GraphBuilder(const std::string& serialized) {
    if (!graph_.ParseFromString(serialized) || graph_.nodes().empty()) graph_.add_nodes();
    for (int node = 0; node < graph_.nodes_size(); ++node) {
      for (const tf::ObjectGraph::Child& child : graph_.nodes(node).children()) {
        if (child.node_id() < 0 || child.node_id() >= graph_.nodes_size()) continue;
        children_[{node, EscapeAttribute(child.local_name())}] = child.node_id();
      }
    }
  }

  // `suffix` is kVariableSuffix or kHashTableSuffix.
  void AddValue(absl::string_view path, absl::string_view suffix) {
    const size_t marker = path.find(kSlotMarker);
    const int node =
        marker == absl::string_view::npos
            ? NodeAt(path)
            : AddSlot(path.substr(0, marker), path.substr(marker + kSlotMarker.size()));
    tf::ObjectGraph::Attribute& value = *graph_.mutable_nodes(node)->add_attributes();
    value.set_name(std::string(suffix.substr(suffix.rfind('/') + 1)));
    value.set_checkpoint_key(absl::StrCat(path, suffix));
    extended_ = true;
  }

  std::string Finish() const { return extended_ ? graph_.SerializeAsString() : ""; }

 private:
  int AddNode() {
    graph_.add_nodes();
    return graph_.nodes_size() - 1;
  }

  int NodeAt(absl::string_view path) {
    int node = 0;
    for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
      int& child = children_[{node, std::string(name)}];
      if (child == 0) {
        child = AddNode();
        tf::ObjectGraph::Child& reference = *graph_.mutable_nodes(node)->add_children();
        reference.set_node_id(child);
        reference.set_local_name(UnescapeAttribute(name));
      }
      node = child;
    }
    return node;
  }

  // `slot_path` is the optimizer's path and then the slot's name.
  int AddSlot(absl::string_view variable_path, absl::string_view slot_path) {
    const size_t name_start = slot_path.rfind('/') + 1;
    const int variable = NodeAt(variable_path);
    const int optimizer = NodeAt(slot_path.substr(0, name_start));
    const int node = AddNode();
    tf::ObjectGraph::Slot& slot = *graph_.mutable_nodes(optimizer)->add_slot_variables();
    slot.set_original_variable_node_id(variable);
    slot.set_slot_name(UnescapeAttribute(slot_path.substr(name_start)));
    slot.set_slot_variable_node_id(node);
    return node;
  }

  tf::ObjectGraph graph_;
  bool extended_ = false;
  std::map<std::pair<int, std::string>, int> children_;  // By parent and name.
};

}  // namespace

BundleIndex NewBundleIndex(int shards) {
  tf::BundleHeader header;
  header.set_num_shards(shards);
  header.mutable_version()->set_producer(1);
  return {{"", header.SerializeAsString()}};
}

void AddString(BundleIndex& index, const std::string& key, const std::string& value,
               std::string& data) {
  const size_t start = data.size();
  const uint32_t length[] = {static_cast<uint32_t>(value.size())};
  uint8_t varint[5];
  data.append(varint,
              google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(*length, varint));
  const size_t checked_from = data.size();
  const uint32_t length_crc = Crc32c(AsBytes(length));
  AppendNumber(data, MaskCrc(length_crc));
  data += value;

  tf::BundleEntry entry;
  entry.set_dtype(NamesOf(DType::kString).tensorflow);
  entry.mutable_shape();
  entry.set_offset(static_cast<int64_t>(start));
  entry.set_size(static_cast<int64_t>(data.size() - start));
  entry.set_crc32c(MaskCrc(Crc32c(absl::string_view(data).substr(checked_from), length_crc)));
  index[key] = entry.SerializeAsString();
}

void AddTensor(BundleIndex& index, const Column& column, std::span<const StoredRows> parts,
               int first_file) {
  int64_t rows = 0;
  for (const StoredRows& part : parts) rows += part.rows;
  tf::BundleEntry whole = EntryOf(column, rows);
  int64_t first_row = 0;
  for (int shard = 0; shard < std::ssize(parts); ++shard) {
    const StoredRows& part = parts[shard];
    tf::BundleEntry entry = EntryOf(column, part.rows);
    entry.set_shard_id(first_file + shard);
    entry.set_offset(static_cast<int64_t>(part.offset));
    entry.set_size(static_cast<int64_t>(part.rows * column.bytes_per_row()));
    entry.set_crc32c(MaskCrc(part.crc32c));
    if (part.rows == rows) {
      whole = entry;
      break;
    }
    if (part.rows == 0) continue;
    std::vector<Extent> extents = {{first_row, part.rows}};
    if (column.width) extents.push_back({0, *column.width});
    tf::Slice& slice = *whole.add_slices();
    for (const Extent& extent : extents) {
      tf::Slice::Extent& listed = *slice.add_extent();
      listed.set_start(extent.start);
      listed.set_length(extent.length);
    }
    index[SliceKey(column.key, extents)] = entry.SerializeAsString();
    first_row += part.rows;
  }
  index[column.key] = whole.SerializeAsString();
}

std::string ExtendObjectGraph(const std::string& graph, std::span<const std::string> keys) {
  GraphBuilder builder(graph);
  for (absl::string_view path : keys) {
    if (absl::ConsumeSuffix(&path, kVariableSuffix)) {
      builder.AddValue(path, kVariableSuffix);
    } else if (absl::ConsumeSuffix(&path, absl::StrCat(kHashTableSuffix, "-values"))) {
      builder.AddValue(path, kHashTableSuffix);
    }
  }
  return builder.Finish();
}

}  // namespace embank::formats
