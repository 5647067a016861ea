#include "src/formats/bundle_index.h"

#include <google/protobuf/io/coded_stream.h>
#include <leveldb/env.h>
#include <leveldb/iterator.h>
#include <leveldb/options.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr size_t kFooterBytes = 48;
constexpr uint32_t kMaskDelta = 0xa282ead8;
// The most memory that the entries may take, counting what is later built from each.
constexpr uint64_t kMaxIndexBytes = 128 * kMiB;
constexpr uint64_t kBytesPerEntry = 384;

class Source final : public leveldb::RandomAccessFile {
 public:
  explicit Source(const FileReader& file) : file_(file) {}

  leveldb::Status Read(uint64_t offset, size_t bytes, leveldb::Slice* result,
                       char* scratch) const override {
    const absl::Status read = file_.Read(offset, {scratch, bytes});
    *result = {scratch, read.ok() ? bytes : 0};
    return read.ok() ? leveldb::Status() : leveldb::Status::IOError(std::string(read.message()));
  }

 private:
  const FileReader& file_;
};

struct Sink final : leveldb::WritableFile {
  leveldb::Status Append(const leveldb::Slice& data) override {
    bytes.append(data.data(), data.size());
    return {};
  }
  leveldb::Status Close() override { return {}; }
  leveldb::Status Flush() override { return {}; }
  leveldb::Status Sync() override { return {}; }

  std::string bytes;
};

// No checksum covers the footer, and LevelDB allocates whatever size it finds there.
absl::Status CheckFooter(const std::string& path, const FileReader& file) {
  absl::Status damaged = Damaged(
      path, absl::StrFormat("the bytes before its end at %d are not an index's", file.size()));
  if (file.size() < kFooterBytes) return damaged;
  char footer[kFooterBytes];
  RETURN_IF_ERROR(file.Read(file.size() - kFooterBytes, footer));
  google::protobuf::io::CodedInputStream input(reinterpret_cast<uint8_t*>(footer), kFooterBytes);
  for (int i = 0; i < 4; ++i) {  // The offsets and sizes of two blocks.
    if (uint64_t number = 0; !input.ReadVarint64(&number) || number > file.size()) return damaged;
  }
  return absl::OkStatus();
}

// The fewest big-endian bytes that have a bit to spare for each, with those bits flipped.
void AppendOrderedNumber(std::string& key, int64_t number) {
  const auto magnitude = static_cast<uint64_t>(number < 0 ? ~number : number);
  const int bytes = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  for (int i = 0; i < bytes; ++i) {
    const int flipped = std::clamp(bytes - 8 * i, 0, 8);
    key += static_cast<char>((number >> std::min(8 * (bytes - 1 - i), 63)) ^ (0xff00 >> flipped));
  }
}

}  // namespace

absl::StatusOr<BundleIndex> ReadBundleIndex(const std::string& path, const FileReader& file) {
  absl::Status too_large =
      Unusable(path, absl::StrCat("its entries would take more than ", HumanBytes(kMaxIndexBytes),
                                  " of memory; save the table in a checkpoint of its own"));
  if (file.size() > kMaxIndexBytes) return too_large;
  RETURN_IF_ERROR(CheckFooter(path, file));
  Source source(file);
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened = nullptr;
  const leveldb::Status status = leveldb::Table::Open(options, &source, file.size(), &opened);
  const std::unique_ptr<leveldb::Table> table(opened);
  if (!status.ok()) {
    return Damaged(path, absl::StrFormat("its list of blocks, before byte %d, is unreadable (%s)",
                                         file.size(), status.ToString()));
  }

  leveldb::ReadOptions checked;
  checked.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> entry(table->NewIterator(checked));
  BundleIndex index;
  uint64_t bytes = 0;
  for (entry->SeekToFirst(); entry->Valid() && entry->status().ok(); entry->Next()) {
    bytes += kBytesPerEntry + 2 * entry->key().size() + entry->value().size();
    if (bytes > kMaxIndexBytes) return too_large;
    index.emplace_hint(index.end(), entry->key().ToString(), entry->value().ToString());
  }
  if (entry->status().ok()) return index;
  return Damaged(path, absl::StrFormat("the block after its first %d entries is unreadable (%s)",
                                       index.size(), entry->status().ToString()));
}

std::string WriteBundleIndex(const BundleIndex& index) {
  leveldb::Options options;
  options.compression = leveldb::kNoCompression;
  Sink sink;
  leveldb::TableBuilder builder(options, &sink);
  for (const auto& [key, value] : index) builder.Add(key, value);
  builder.Finish();  // Only the sink could fail.
  return std::move(sink.bytes);
}

std::string SliceKey(absl::string_view name, std::span<const Extent> extents) {
  std::string key(1, '\0');
  for (const char byte : name) {
    key += byte;
    if (byte == '\0' || byte == '\xff') key += static_cast<char>(~byte);
  }
  key.append({0, 1});
  // The rank, as the number of its bytes and then those.
  key += static_cast<char>(extents.empty() ? 0 : 1);
  if (!extents.empty()) key += static_cast<char>(extents.size());
  for (const Extent& extent : extents) {
    AppendOrderedNumber(key, extent.start);
    AppendOrderedNumber(key, extent.length);
  }
  return key;
}

uint32_t MaskCrc(uint32_t crc32c) { return std::rotr(crc32c, 15) + kMaskDelta; }

uint32_t UnmaskCrc(uint32_t masked) { return std::rotl(masked - kMaskDelta, 15); }

}  // namespace embank::formats
