#include "storage/erasure_file.h"

#include "absl/strings/str_format.h"
#include "storage/checksum.h"
#include "storage/envelope.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr absl::string_view kMagic = "EMBKPIEC";
constexpr uint16_t kCauchyMatrix = 1;
constexpr size_t kChecksumBytes = sizeof(uint32_t);

// What a piece is.
std::string Description(const ErasureObject& object, int piece) {
  std::string bytes;
  for (const int number : {int{kCauchyMatrix}, object.layout.k, object.layout.m, piece}) {
    AppendNumber<uint16_t>(bytes, number);
  }
  AppendNumber(bytes, object.layout.block_bytes);
  AppendNumber(bytes, object.length);
  return bytes + object.id;
}

std::string Header(const ErasureObject& object, int piece) {
  return Seal(kMagic, Description(object, piece));
}

std::string Checksum(const ErasureObject& object, int piece, uint64_t block,
                     absl::string_view run) {
  std::string context = Description(object, piece);
  AppendNumber(context, block);
  std::string bytes;
  AppendNumber(bytes, Crc32c(run, Crc32c(context)));
  return bytes;
}

uint64_t BlockCount(const ErasureObject& object) {
  return (object.length + object.layout.block_bytes - 1) / object.layout.block_bytes;
}

// Sizes a buffer for all pieces of a block, with the data first, and returns where each starts.
std::vector<char*> SplitIntoRuns(std::string& buffer, const ErasureLayout& layout,
                                 size_t run_bytes) {
  buffer.resize(layout.pieces() * run_bytes);
  std::vector<char*> runs(layout.pieces());
  for (size_t piece = 0; piece < runs.size(); ++piece) runs[piece] = &buffer[piece * run_bytes];
  return runs;
}

}  // namespace

uint64_t ErasureObject::PieceFileBytes() const {
  return Header(*this, 0).size() + layout.ShardFileSize(length) +
         kChecksumBytes * BlockCount(*this);
}

ErasureWriter::ErasureWriter(ErasureObject object, std::vector<std::unique_ptr<FileWriter>> files)
    : object_(std::move(object)),
      code_(object_.layout.k, object_.layout.m),
      files_(std::move(files)) {}

absl::Status ErasureWriter::Append(absl::string_view bytes) {
  appended_ += bytes.size();
  while (!bytes.empty()) {
    const absl::string_view part = bytes.substr(0, object_.layout.block_bytes - block_.size());
    block_.append(part.data(), part.size());
    bytes.remove_prefix(part.size());
    if (block_.size() == object_.layout.block_bytes) RETURN_IF_ERROR(WriteBlock());
  }
  return absl::OkStatus();
}

absl::Status ErasureWriter::WriteBlock() {
  const size_t run_bytes = object_.layout.RunBytes(block_.size());
  const std::vector<char*> runs = SplitIntoRuns(block_, object_.layout, run_bytes);
  if (run_bytes > 0) code_.Encode(runs, run_bytes);
  for (int piece = 0; piece < object_.layout.pieces(); ++piece) {
    if (!files_[piece]) continue;
    const absl::string_view run(runs[piece], run_bytes);
    RETURN_IF_ERROR(
        files_[piece]->Append({{blocks_ == 0 ? Header(object_, piece) : "",
                                run.empty() ? "" : Checksum(object_, piece, blocks_, run), run}}));
  }
  block_.clear();
  ++blocks_;
  return absl::OkStatus();
}

absl::Status ErasureWriter::Finish() {
  if (appended_ != object_.length) {
    return absl::DataLossError(absl::StrFormat("%s has %d bytes, and should have %d", object_.id,
                                               appended_, object_.length));
  }
  RETURN_IF_ERROR(WriteBlock());
  for (const auto& file : files_) {
    if (file) RETURN_IF_ERROR(file->Sync());
  }
  return absl::OkStatus();
}

ErasureReader::ErasureReader(ErasureObject object, std::vector<std::unique_ptr<FileReader>> files)
    : object_(std::move(object)),
      code_(object_.layout.k, object_.layout.m),
      files_(std::move(files)) {}

uint64_t ErasureReader::BlockBytes(uint64_t block) const {
  return std::min(object_.layout.block_bytes, object_.length - block * object_.layout.block_bytes);
}

bool ErasureReader::ReadRun(int piece, uint64_t block, std::span<char> run) const {
  const uint64_t start =
      Header(object_, piece).size() + block * (kChecksumBytes + object_.layout.ShardSize());
  std::string checksum(kChecksumBytes, '\0');
  return files_[piece] && files_[piece]->Read(start, checksum).ok() &&
         files_[piece]->Read(start + kChecksumBytes, run).ok() &&
         checksum == Checksum(object_, piece, block, AsBytes(run));
}

absl::Status ErasureReader::Read(uint64_t offset, std::span<char> out) const {
  if (offset > size() || out.size() > size() - offset) {
    return absl::OutOfRangeError(absl::StrFormat("%s ends at byte %d", object_.id, size()));
  }
  const ErasureLayout& layout = object_.layout;
  std::string buffer;
  while (!out.empty()) {
    const uint64_t block = offset / layout.block_bytes;
    const size_t run_bytes = layout.RunBytes(BlockBytes(block));
    const std::vector<char*> runs = SplitIntoRuns(buffer, layout, run_bytes);
    std::vector<int> known;
    for (int piece = 0; piece < layout.pieces() && std::ssize(known) < layout.k; ++piece) {
      if (ReadRun(piece, block, {runs[piece], run_bytes})) known.push_back(piece);
    }
    if (std::ssize(known) < layout.k) {
      return absl::DataLossError(
          absl::StrFormat("block %d of %s has %d good pieces, and needs %d of its %d", block,
                          object_.id, known.size(), layout.k, layout.pieces()));
    }
    code_.Decode(runs, run_bytes, known);
    const uint64_t skipped = offset % layout.block_bytes;
    const size_t count =
        buffer.copy(out.data(), std::min(out.size(), BlockBytes(block) - skipped), skipped);
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

ErasureReader::Damage ErasureReader::Scrub() const {
  Damage damage;
  std::string bytes;
  for (int piece = 0; piece < object_.layout.pieces(); ++piece) {
    const std::string header = Header(object_, piece);
    bytes.resize(header.size());
    if (!files_[piece] || files_[piece]->size() != object_.PieceFileBytes() ||
        !files_[piece]->Read(0, bytes).ok() || bytes != header) {
      damage.pieces.insert(piece);
    }
  }
  for (uint64_t block = 0; block < BlockCount(object_); ++block) {
    bytes.resize(object_.layout.RunBytes(BlockBytes(block)));
    int bad = 0;
    for (int piece = 0; piece < object_.layout.pieces(); ++piece) {
      if (ReadRun(piece, block, bytes)) continue;
      damage.pieces.insert(piece);
      ++bad;
    }
    if (bad > object_.layout.m) damage.readable = false;
  }
  return damage;
}

}  // namespace embank
