#include "src/formats/bundle.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/bundle_index.h"
#include "src/formats/errors.h"
#include "src/formats/sparse_core_stacks.h"
#include "src/formats/tensorflow.pb.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr int kFormatVersion = 1;
constexpr uint64_t kMaxStringBytes = 64 * kMiB;

DType TypeOf(const tf::BundleEntry& entry) {
  const auto found = std::ranges::find(AllDTypes(), entry.dtype(), &DTypeNames::tensorflow);
  return found != AllDTypes().end() ? found->dtype : DType::kOther;
}

std::vector<int64_t> ShapeOf(const tf::BundleEntry& entry) {
  std::vector<int64_t> shape;
  for (const tf::Shape::Dim& dim : entry.shape().dim()) shape.push_back(dim.size());
  return shape;
}

// Checks that blocks tile a tensor, without comparing each pair. A rectangle is the signed sum of
// four quadrants, one at each corner, so the blocks cover each value exactly once if and only if
// their corners cancel out against the tensor's own.
bool CoverExactly(const std::vector<Block>& blocks, const Tensor& tensor) {
  std::map<std::pair<int64_t, int64_t>, int64_t> corners;
  const auto add = [&](const Block& block, int sign) {
    const int64_t end_row = block.first_row + block.rows;
    const int64_t end_column = block.first_column + block.columns;
    corners[{block.first_row, block.first_column}] += sign;
    corners[{block.first_row, end_column}] -= sign;
    corners[{end_row, block.first_column}] -= sign;
    corners[{end_row, end_column}] += sign;
  };
  add({.rows = tensor.rows(), .columns = tensor.columns()}, -1);
  for (const Block& block : blocks) add(block, 1);
  return std::ranges::all_of(corners, [](const auto& corner) { return corner.second == 0; });
}

// Turns the entries of an index into tensors.
class Entries {
 public:
  Entries(const std::string& prefix, const BundleIndex& index, const tf::BundleHeader& header)
      : prefix_(prefix), index_(index), header_(header) {}

  absl::StatusOr<Tensor> TensorAt(const std::string& key) const {
    tf::BundleEntry entry;
    if (!entry.ParseFromString(index_.at(key))) return Wrong(key, "has an unreadable entry");
    Tensor tensor{TypeOf(entry), ShapeOf(entry)};
    if (!BytesOf(tensor.shape, tensor.dtype)) return Wrong(key, "has an impossible shape");
    if (entry.slices().empty()) {
      ASSIGN_OR_RETURN(Block block, BlockOf(key, entry));
      return WholeTensor(tensor.dtype, tensor.shape, std::move(block));
    }
    std::vector<Block> blocks;
    if (tensor.shape.size() <= 2) {
      for (const tf::Slice& slice : entry.slices()) {
        ASSIGN_OR_RETURN(blocks.emplace_back(), SliceOf(key, tensor, slice));
      }
      if (!CoverExactly(blocks, tensor)) return Wrong(key, "has slices that overlap or leave gaps");
    }
    tensor.blocks = std::make_shared<const std::vector<Block>>(std::move(blocks));
    return tensor;
  }

 private:
  absl::Status Wrong(const std::string& key, absl::string_view problem) const {
    return Damaged(BundleIndexPath(prefix_), absl::StrCat("tensor ", Quoted(key), " ", problem));
  }

  absl::StatusOr<Block> BlockOf(const std::string& key, const tf::BundleEntry& entry) const {
    const DType dtype = TypeOf(entry);
    const bool sized = IsFloat(dtype) || IsInteger(dtype);
    if (entry.shard_id() < 0 || entry.shard_id() >= header_.num_shards() || entry.offset() < 0 ||
        entry.size() < 0 ||
        (sized && BytesOf(ShapeOf(entry), dtype) != static_cast<uint64_t>(entry.size()))) {
      return Wrong(key, absl::StrFormat("cannot be %d bytes at byte %d of data file %d",
                                        entry.size(), entry.offset(), entry.shard_id()));
    }
    return Block{.path = BundleDataPath(prefix_, entry.shard_id(), header_.num_shards()),
                 .offset = static_cast<uint64_t>(entry.offset()),
                 .bytes = static_cast<uint64_t>(entry.size()),
                 .big_endian = header_.big_endian(),
                 .crc32c = UnmaskCrc(entry.crc32c())};
  }

  absl::StatusOr<Block> SliceOf(const std::string& key, const Tensor& tensor,
                                const tf::Slice& slice) const {
    const size_t rank = tensor.shape.size();
    if (std::cmp_not_equal(slice.extent_size(), rank)) {
      return Wrong(key, "has a slice of another rank");
    }
    std::vector<Extent> extents;
    std::vector<int64_t> shape;
    for (const tf::Slice::Extent& extent : slice.extent()) {
      const int64_t size = tensor.shape[shape.size()];
      extents.push_back({extent.start(), extent.has_length() ? extent.length() : Extent::kWhole});
      shape.push_back(extent.has_length() ? extent.length() : size);
      if (extent.start() < 0 || shape.back() < 0 || shape.back() > size - extent.start()) {
        return Wrong(key, "has a slice that lies outside it");
      }
    }
    const auto stored = index_.find(SliceKey(key, extents));
    tf::BundleEntry entry;
    if (stored == index_.end() || !entry.ParseFromString(stored->second) ||
        TypeOf(entry) != tensor.dtype || ShapeOf(entry) != shape) {
      return Wrong(key, absl::StrCat("lacks its slice of shape ", ShapeText(shape)));
    }
    ASSIGN_OR_RETURN(Block block, BlockOf(key, entry));
    extents.resize(2);
    shape.resize(2, 1);
    block.first_row = extents[0].start;
    block.first_column = extents[1].start;
    block.rows = shape[0];
    block.columns = shape[1];
    return block;
  }

  const std::string& prefix_;
  const BundleIndex& index_;
  const tf::BundleHeader& header_;
};

absl::StatusOr<TensorFile> ListTensors(const std::string& prefix, const FileOpener& open) {
  TensorFile bundle{BundleIndexPath(prefix)};
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, open(bundle.path));
  ASSIGN_OR_RETURN(const BundleIndex index, ReadBundleIndex(bundle.path, *file));
  tf::BundleHeader header;
  if (!index.contains("") || !header.ParseFromString(index.at(""))) {
    return Damaged(bundle.path, "its first entry is not a checkpoint's header");
  }
  if (header.version().min_consumer() > kFormatVersion) {
    return Unusable(bundle.path,
                    absl::StrFormat("it needs a reader of version %d, and this is version %d; "
                                    "save it with an earlier TensorFlow",
                                    header.version().min_consumer(), kFormatVersion));
  }
  const Entries entries(prefix, index, header);
  for (const auto& [key, value] : index) {
    if (key.empty() || key.front() == '\0') continue;  // The header, and slices.
    ASSIGN_OR_RETURN(bundle.tensors[key], entries.TensorAt(key));
  }
  return bundle;
}

// Reads the bytes of a block in order. OutOfRange: the block or its file ends too soon.
class BlockCursor {
 public:
  BlockCursor(const FileReader& file, const Block& block)
      : file_(file), offset_(block.offset), left_(block.bytes) {}

  // Valid until the next call.
  absl::StatusOr<absl::string_view> Take(uint64_t bytes) {
    if (const size_t have = buffer_.size() - next_; have < bytes) {
      if (bytes - have > left_ || offset_ + left_ > file_.size()) return absl::OutOfRangeError("");
      ASSIGN_OR_RETURN(const std::string more,
                       ReadBytes(file_, offset_, std::min(left_, std::max(bytes - have, kMiB))));
      buffer_.erase(0, std::exchange(next_, 0)).append(more);
      offset_ += more.size();
      left_ -= more.size();
    }
    return absl::string_view(buffer_).substr(std::exchange(next_, next_ + bytes), bytes);
  }

  absl::StatusOr<uint32_t> TakeLength() {
    uint64_t length = 0;
    for (int shift = 0; shift < 32; shift += 7) {
      ASSIGN_OR_RETURN(const absl::string_view byte, Take(1));
      length |= static_cast<uint64_t>(byte[0] & 0x7f) << shift;
      if ((byte[0] & 0x80) == 0 && length <= kMaxStringBytes) return length;
    }
    return absl::OutOfRangeError("");
  }

 private:
  const FileReader& file_;
  uint64_t offset_;
  uint64_t left_;
  std::string buffer_;
  size_t next_ = 0;
};

// The varint length of each element, a checksum of the lengths, and then the elements. Both
// checksums take the lengths as uint32. OutOfRange: the bytes are not those.
absl::Status DecodeStrings(const FileReader& file, const Block& block,
                           absl::FunctionRef<void(absl::string_view)> visit) {
  BlockCursor cursor(file, block);
  std::vector<uint32_t> lengths;
  while (std::ssize(lengths) < block.rows) {
    ASSIGN_OR_RETURN(lengths.emplace_back(), cursor.TakeLength());
  }
  ASSIGN_OR_RETURN(const absl::string_view stored, cursor.Take(sizeof(uint32_t)));
  uint32_t crc32c = Crc32c(stored, Crc32c(AsBytes(lengths)));
  for (const uint32_t length : lengths) {
    ASSIGN_OR_RETURN(const absl::string_view text, cursor.Take(length));
    crc32c = Crc32c(text, crc32c);
    visit(text);
  }
  return crc32c == block.crc32c ? absl::OkStatus() : absl::OutOfRangeError("");
}

}  // namespace

std::string BundleIndexPath(const std::string& prefix) { return prefix + ".index"; }

std::string BundleDataPath(const std::string& prefix, int64_t shard, int64_t shards) {
  return absl::StrFormat("%s.data-%05d-of-%05d", prefix, shard, shards);
}

absl::StatusOr<TensorFile> OpenBundle(const std::string& prefix, const FileOpener& open) {
  ASSIGN_OR_RETURN(TensorFile bundle, ListTensors(prefix, open));
  std::map<std::string, std::string> layouts;
  for (const auto& [key, tensor] : bundle.tensors) {
    const bool is_layouts = IsSparseCoreLayoutsKey(key);
    if (tensor.dtype != DType::kString || !tensor.shape.empty() ||
        !(is_layouts || key.starts_with(kMetadataPrefix))) {
      continue;
    }
    std::string& value = (is_layouts ? layouts : bundle.metadata)[key];
    RETURN_IF_ERROR(VisitStrings(bundle, key, open,
                                 [&](absl::string_view text) { value = std::string(text); }));
  }
  for (const auto& [key, serialized] : layouts) {
    RETURN_IF_ERROR(UnstackTables(key, serialized, bundle));
  }
  return bundle;
}

absl::Status VisitStrings(const TensorFile& bundle, const std::string& key, const FileOpener& open,
                          absl::FunctionRef<void(absl::string_view)> visit) {
  std::vector<Block> blocks = *bundle.tensors.at(key).blocks;
  std::erase_if(blocks, [](const Block& block) { return block.columns == 0; });
  std::ranges::sort(blocks, {}, &Block::first_row);
  for (const Block& block : blocks) {
    ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, open(block.path));
    const absl::Status decoded = DecodeStrings(*file, block, visit);
    if (absl::IsOutOfRange(decoded)) {
      return Damaged(
          block.path,
          absl::StrFormat("it has %d bytes, and bytes %d to %d are not tensor %s", file->size(),
                          block.offset, block.offset + block.bytes, Quoted(key)));
    }
    RETURN_IF_ERROR(decoded);
  }
  return absl::OkStatus();
}

}  // namespace embank::formats
