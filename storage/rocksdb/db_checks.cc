#include "storage/rocksdb/db_checks.h"

#include <rocksdb/db.h>

#include <array>
#include <bit>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// RocksDB keeps the name with each file's checksum.
constexpr char kChecksummerName[] = "EmbankCrc32c";

class FileChecksummer final : public rocksdb::FileChecksumGenerator {
 public:
  void Update(const char* data, size_t n) override { so_far_ = Crc32c({data, n}, so_far_); }
  void Finalize() override {}
  std::string GetChecksum() const override {
    std::string bytes;
    AppendNumber(bytes, so_far_);
    return bytes;
  }
  const char* Name() const override { return kChecksummerName; }

 private:
  uint32_t so_far_ = 0;
};

}  // namespace

std::shared_ptr<rocksdb::FileChecksumGenFactory> NewFileChecksummer() {
  class Factory final : public rocksdb::FileChecksumGenFactory {
   public:
    std::unique_ptr<rocksdb::FileChecksumGenerator> CreateFileChecksumGenerator(
        const rocksdb::FileChecksumGenContext& /*context*/) override {
      return std::make_unique<FileChecksummer>();
    }
    const char* Name() const override { return kChecksummerName; }
  };
  return std::make_shared<Factory>();
}

std::optional<uint32_t> ParseFileChecksum(const std::string& kept) {
  if (kept.size() != sizeof(uint32_t)) return std::nullopt;
  return NumberAt<uint32_t>(kept, 0);
}

bool IsIntactManifest(absl::string_view contents) {
  // The file is cut into blocks, which no record crosses. A record is a masked checksum of 4 bytes,
  // a length of 2, a type of 1 and the payload, and the checksum covers the last two.
  constexpr size_t kBlockBytes = 32 * kKiB;
  constexpr size_t kTypeOffset = 6;
  constexpr size_t kHeaderBytes = 7;
  constexpr uint32_t kMask = 0xa282ead8;
  if (contents.empty()) return false;
  for (size_t start = 0; start < contents.size(); start += kBlockBytes) {
    absl::string_view block = contents.substr(start, kBlockBytes);
    const bool may_be_padded = block.size() == kBlockBytes;
    while (block.size() >= kHeaderBytes) {
      const size_t length = NumberAt<uint16_t>(block, sizeof(uint32_t));
      if (kHeaderBytes + length > block.size()) return false;
      const uint32_t checksum = Crc32c(block.substr(kTypeOffset, 1 + length));
      if (std::rotr(checksum, 15) + kMask != NumberAt<uint32_t>(block, 0)) return false;
      block.remove_prefix(kHeaderBytes + length);
    }
    if (!block.empty() && !may_be_padded) return false;
  }
  return true;
}

absl::Status CheckSafeToOpen(const std::string& table_path) {
  // The footer has a byte for the kind of checksum, and then the offset of the list of blocks as a
  // varint. Just before that list are the properties, whose last four bytes count their restart
  // points, and their trailer.
  constexpr uint64_t kFooterBytes = 53;
  constexpr uint64_t kTrailerBytes = 5;
  ASSIGN_OR_RETURN(const auto file, OpenLocalFile(table_path));
  std::array<uint8_t, kFooterBytes> footer{};
  std::array<char, sizeof(uint32_t)> count{};
  uint64_t list = 0;
  if (file->size() >= kFooterBytes) {
    RETURN_IF_ERROR(file->Read(file->size() - kFooterBytes,
                               {reinterpret_cast<char*>(footer.data()), footer.size()}));
    google::protobuf::io::CodedInputStream(&footer[1], kFooterBytes - 1).ReadVarint64(&list);
  }
  if (list >= kTrailerBytes + count.size() && list <= file->size())
    RETURN_IF_ERROR(file->Read(list - kTrailerBytes - count.size(), count));
  if (NumberAt<uint32_t>({count.data(), count.size()}, 0) == 1) return absl::OkStatus();
  return absl::DataLossError(table_path + " is damaged: its properties cannot be read");
}

std::set<std::string> CompactionWatch::TakeInputs() {
  const MutexLock lock(&mu_);
  return std::exchange(inputs_, std::nullopt).value_or(std::set<std::string>());
}

void CompactionWatch::OnCompactionBegin(rocksdb::DB* /*db*/,
                                        const rocksdb::CompactionJobInfo& job) {
  const MutexLock lock(&mu_);
  if (!inputs_) return;
  for (const std::string& path : job.input_files) inputs_->insert(path.substr(path.rfind('/') + 1));
}

void CompactionWatch::OnCompactionCompleted(rocksdb::DB* db,
                                            const rocksdb::CompactionJobInfo& job) {
  if (MeansDamage(job.status)) on_damage_(job.status);
  // RocksDB would try the same files again every second.
  if (job.status.IsCorruption() && !stopped_.exchange(true))
    db->SetOptions({{"disable_auto_compactions", "true"}}).PermitUncheckedError();
}

void CompactionWatch::OnBackgroundError(rocksdb::BackgroundErrorReason reason,
                                        rocksdb::Status* error) {
  if (reason == rocksdb::BackgroundErrorReason::kCompaction && error->IsCorruption())
    *error = rocksdb::Status::OK();
}

}  // namespace embank
