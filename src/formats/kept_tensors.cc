#include "src/formats/kept_tensors.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/tensorflow.pb.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// The checksums of these two types are not those of their stored bytes.
constexpr int kStringType = 7;
constexpr int kVariantType = 21;

absl::StatusOr<BundleIndex> ReadLocalIndex(const std::string& prefix) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, OpenLocalFile(BundleIndexPath(prefix)));
  return ReadBundleIndex(BundleIndexPath(prefix), *file);
}

// Passes the values of `entry` to `visit` a mebibyte at a time, and returns their masked checksum.
absl::StatusOr<uint32_t> ReadEntry(const FileReader& file, const tf::BundleEntry& entry,
                                   absl::FunctionRef<absl::Status(absl::string_view)> visit) {
  const auto size = static_cast<uint64_t>(entry.size());
  uint32_t crc32c = 0;
  for (uint64_t done = 0; done < size; done += kMiB) {
    ASSIGN_OR_RETURN(const std::string run,
                     ReadBytes(file, entry.offset() + done, std::min(size - done, kMiB)));
    crc32c = Crc32c(run, crc32c);
    RETURN_IF_ERROR(visit(run));
  }
  return MaskCrc(crc32c);
}

void EraseTensor(BundleIndex& index, const std::string& key) {
  index.erase(key);
  std::string slices = SliceKey(key, {});
  slices.pop_back();  // The rank.
  for (auto entry = index.lower_bound(slices);
       entry != index.end() && entry->first.starts_with(slices);) {
    entry = index.erase(entry);
  }
}

}  // namespace

absl::StatusOr<KeptTensors> KeptTensors::Open(const std::string& prefix) {
  KeptTensors kept;
  kept.prefix_ = prefix;
  ASSIGN_OR_RETURN(kept.old_index_, ReadLocalIndex(prefix));
  tf::BundleHeader header;
  if (!kept.old_index_.contains("") || !header.ParseFromString(kept.old_index_.at("")) ||
      header.big_endian()) {
    return Unusable(BundleIndexPath(prefix),
                    "it is not a little-endian checkpoint; export to a new one");
  }
  kept.old_files_ = header.num_shards();
  return kept;
}

std::vector<std::string> KeptTensors::old_paths() const {
  std::vector<std::string> paths;
  paths.reserve(old_files_);
  for (int i = 0; i < old_files_; ++i) paths.push_back(BundleDataPath(prefix_, i, old_files_));
  return paths;
}

absl::Status KeptTensors::Copy(const std::set<std::string>& replaced, int file, int files) {
  copied_ = old_index_;
  copied_.erase("");
  for (const std::string& key : replaced) EraseTensor(copied_, key);
  ASSIGN_OR_RETURN(file_, OutputFile::Create(BundleDataPath(prefix_, file, files)));
  uint64_t end = 0;
  for (auto& [key, serialized] : copied_) {
    tf::BundleEntry entry;
    if (!entry.ParseFromString(serialized) || entry.offset() < 0 || entry.size() < 0) {
      return Damaged(BundleIndexPath(prefix_), "the entry " + Quoted(key) + " is unreadable");
    }
    if (!entry.slices().empty()) continue;
    const std::string path = BundleDataPath(prefix_, entry.shard_id(), old_files_);
    ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> source, OpenLocalFile(path));
    const uint64_t start = end;
    const absl::StatusOr<uint32_t> crc32c = ReadEntry(*source, entry, [&](absl::string_view run) {
      return file_->Write(std::exchange(end, end + run.size()), run);
    });
    if (!absl::IsOutOfRange(crc32c.status())) RETURN_IF_ERROR(crc32c.status());
    if (!crc32c.ok() || (*crc32c != entry.crc32c() && entry.dtype() != kStringType &&
                         entry.dtype() != kVariantType)) {
      return Damaged(path, absl::StrFormat("its %d bytes at byte %d are not those of tensor %s",
                                           entry.size(), entry.offset(), Quoted(key)));
    }
    if (entry.size() > 0) moved_[{path, entry.offset()}] = {key, start};
    entry.set_shard_id(file);
    entry.set_offset(static_cast<int64_t>(start));
    serialized = entry.SerializeAsString();
  }
  return absl::OkStatus();
}

absl::Status KeptTensors::WriteIntoStack(const Tensor& table, int64_t first_row,
                                         std::span<const float> rows) {
  const int64_t dim = table.columns();
  const int64_t count = std::ssize(rows) / dim;
  const int64_t cores = table.shuffle->cores;
  std::vector<float> run;
  // The rows that one core holds are stored next to each other.
  for (int64_t k = 0; k < std::min(count, cores); ++k) {
    const int64_t first = table.shuffle->StoredRow(first_row + k);
    const int64_t end = first + (count - k + cores - 1) / cores;
    for (const Block& block : *table.blocks) {
      const int64_t from = std::max(first, block.first_row);
      const int64_t to = std::min(end, block.first_row + block.rows);
      const int64_t columns = std::min(block.columns, dim - block.first_column);
      if (from >= to || columns <= 0) continue;
      run.assign((to - from) * block.columns, 0);  // Any columns beyond the table's are padding.
      for (int64_t row = from; row < to; ++row) {
        std::copy_n(&rows[(k + (row - first) * cores) * dim + block.first_column], columns,
                    &run[(row - from) * block.columns]);
      }
      Moved& moved = moved_.at({block.path, block.offset});
      moved.overwritten = true;
      RETURN_IF_ERROR(file_->Write(
          moved.offset + (from - block.first_row) * block.columns * sizeof(float), AsBytes(run)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<OutputFile>> KeptTensors::Finish(BundleIndex& index) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> written, file_->OpenForReading());
  for (const auto& [place, moved] : moved_) {
    if (!moved.overwritten) continue;
    tf::BundleEntry entry;
    entry.ParseFromString(copied_.at(moved.key));
    ASSIGN_OR_RETURN(const uint32_t crc32c,
                     ReadEntry(*written, entry, [](auto) { return absl::OkStatus(); }));
    entry.set_crc32c(crc32c);
    copied_[moved.key] = entry.SerializeAsString();
  }
  RETURN_IF_ERROR(file_->Close());
  ASSIGN_OR_RETURN(const BundleIndex now, ReadLocalIndex(prefix_));
  if (now != old_index_) {
    return Unusable(BundleIndexPath(prefix_), "it was saved again during the export; repeat that");
  }
  index.merge(copied_);
  return std::move(file_);
}

}  // namespace embank::formats
