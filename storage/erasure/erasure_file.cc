#include "storage/erasure/erasure_file.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/base/status.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

constexpr absl::string_view kMagic = "EMBKPIEC";
constexpr uint16_t kCauchyMatrix = 1;
constexpr uint64_t kLargestBlockBytes = 64 * kMiB;
constexpr size_t kChecksumBytes = sizeof(uint32_t);

// The fields of a piece's header, which also seed its checksums.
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

}  // namespace

uint64_t ErasureObject::PieceFileBytes() const {
  return Header(*this, 0).size() + layout.ShardFileSize(length) +
         kChecksumBytes * BlockCount(*this);
}

absl::StatusOr<PieceLabel> PieceLabel::Read(const FileReader& file, const std::string& id) {
  PieceLabel label{.object = {id}};
  std::string header = Header(label.object, 0);
  RETURN_IF_ERROR(file.Read(0, header));
  ASSIGN_OR_RETURN(const absl::string_view description, Unseal(kMagic, header, id));
  ErasureLayout& layout = label.object.layout;
  layout = {NumberAt<uint16_t>(description, 2), NumberAt<uint16_t>(description, 4),
            NumberAt<uint64_t>(description, 8)};
  label.piece = NumberAt<uint16_t>(description, 6);
  label.object.length = NumberAt<uint64_t>(description, 16);
  if (description != Description(label.object, label.piece) || layout.k < 1 ||
      layout.pieces() > ErasureCode::kMaxPieces || label.piece >= layout.pieces() ||
      layout.block_bytes < 1 || layout.block_bytes > kLargestBlockBytes) {
    return absl::DataLossError(absl::StrCat("the file is no piece of ", id));
  }
  return label;
}

ErasureWriter::ErasureWriter(ErasureObject object, Sink sink)
    : object_(std::move(object)),
      code_(object_.layout.k, object_.layout.m),
      sink_(std::move(sink)) {}

absl::Status ErasureWriter::Append(absl::string_view bytes) {
  appended_ += bytes.size();
  while (!bytes.empty()) {
    const absl::string_view part = bytes.substr(0, object_.layout.block_bytes - block_.size());
    block_.reserve(code_.StripeBytes(std::min(object_.layout.block_bytes, object_.length)));
    block_.append(part.data(), part.size());
    bytes.remove_prefix(part.size());
    if (block_.size() == object_.layout.block_bytes) RETURN_IF_ERROR(WriteBlock());
  }
  return absl::OkStatus();
}

absl::Status ErasureWriter::WriteBlock() {
  Stripe stripe = code_.Encode(std::exchange(block_, {}));
  for (int piece = 0; piece < object_.layout.pieces(); ++piece) {
    if (blocks_ == 0) stripe.heads[piece] = Header(object_, piece);
    if (stripe.run_bytes == 0) continue;
    stripe.heads[piece] += Checksum(object_, piece, blocks_, AsBytes(stripe.Run(piece)));
  }
  ++blocks_;
  return sink_(std::move(stripe));
}

absl::Status ErasureWriter::Finish() {
  if (appended_ != object_.length) {
    return absl::DataLossError(absl::StrFormat("%s has %d bytes, and should have %d", object_.id,
                                               appended_, object_.length));
  }
  return WriteBlock();
}

ErasureReader::ErasureReader(ErasureObject object, Files files, std::function<void(int)> on_damage,
                             absl::Status unreachable, Duplicates duplicates)
    : object_(std::move(object)),
      code_(object_.layout.k, object_.layout.m),
      files_(std::move(files)),
      on_damage_(std::move(on_damage)),
      unreachable_(std::move(unreachable)),
      duplicates_(std::move(duplicates)) {}

uint64_t ErasureReader::BlockBytes(uint64_t block) const {
  return std::min(object_.layout.block_bytes, object_.length - block * object_.layout.block_bytes);
}

absl::Status ErasureReader::ReadRun(const FileReader* file, int piece, uint64_t block,
                                    std::span<char> run) const {
  if (file == nullptr) return absl::NotFoundError("the piece is missing");
  const uint64_t start =
      Header(object_, piece).size() + block * (kChecksumBytes + object_.layout.ShardSize());
  std::string checksum(kChecksumBytes, '\0');
  RETURN_IF_ERROR(file->Read(start, checksum));
  RETURN_IF_ERROR(file->Read(start + kChecksumBytes, run));
  if (checksum == Checksum(object_, piece, block, AsBytes(run))) return absl::OkStatus();
  return absl::DataLossError("the piece is damaged");
}

bool ErasureReader::ReadFromDuplicate(int piece, uint64_t block, std::span<char> run) const {
  const auto [first, end] = duplicates_.equal_range(piece);
  return std::any_of(first, end, [&](const auto& duplicate) {
    return ReadRun(duplicate.second.get(), piece, block, run).ok();
  });
}

absl::Status ErasureReader::Read(uint64_t offset, std::span<char> out) const {
  if (offset > size() || out.size() > size() - offset) {
    return absl::OutOfRangeError(absl::StrFormat("%s ends at byte %d", object_.id, size()));
  }
  const ErasureLayout& layout = object_.layout;
  Stripe stripe;
  while (!out.empty()) {
    const uint64_t block = offset / layout.block_bytes;
    stripe.run_bytes = layout.RunBytes(BlockBytes(block));
    stripe.runs.resize(layout.k * stripe.run_bytes);
    std::vector<int> known;
    absl::Status unreachable = unreachable_;
    for (int piece = 0; piece < layout.pieces() && std::ssize(known) < layout.k; ++piece) {
      if (piece >= layout.k) stripe.runs.resize((piece + 1) * stripe.run_bytes);
      const absl::Status read = ReadRun(files_[piece].get(), piece, block, stripe.Run(piece));
      if (read.ok() || ReadFromDuplicate(piece, block, stripe.Run(piece))) known.push_back(piece);
      if (IsUnreachable(read)) {
        unreachable.Update(read);
      } else if (!read.ok() && files_[piece] && on_damage_) {
        on_damage_(piece);
      }
    }
    if (std::ssize(known) < layout.k) {
      RETURN_IF_ERROR(unreachable);
      return absl::DataLossError(
          absl::StrFormat("block %d of %s has %d good pieces, and needs %d of its %d", block,
                          object_.id, known.size(), layout.k, layout.pieces()));
    }
    code_.Decode(stripe, known);
    const uint64_t skipped = offset % layout.block_bytes;
    const size_t count =
        stripe.runs.copy(out.data(), std::min(out.size(), BlockBytes(block) - skipped), skipped);
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

ErasureReader::Damage ErasureReader::Scrub(Pace pace) const {
  Damage damage{.unreachable = unreachable_};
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
    if (!pace(bytes.size() * object_.layout.pieces())) break;
    int bad = 0;
    for (int piece = 0; piece < object_.layout.pieces(); ++piece) {
      const absl::Status read = ReadRun(files_[piece].get(), piece, block, bytes);
      if (read.ok()) continue;
      if (IsUnreachable(read)) damage.unreachable.Update(read);
      damage.pieces.insert(piece);
      if (!ReadFromDuplicate(piece, block, bytes)) ++bad;
    }
    if (bad > object_.layout.m) damage.readable = false;
  }
  return damage;
}

}  // namespace embank
