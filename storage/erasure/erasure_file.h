// One object as k + m piece files, any k of which give it back. docs/formats.md draws them.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/base/bytes.h"
#include "storage/drive/drive.h"
#include "storage/erasure/erasure_code.h"

namespace embank {

// An object is cut into blocks, and each block into k runs of equal length, padded with zeros.
struct ErasureLayout {
  int k = 1;
  int m = 0;
  uint64_t block_bytes = kMiB;

  // The parity for that many places, unless the operator chooses one.
  static int DefaultParity(size_t places) { return places >= 6 ? 2 : places > 1 ? 1 : 0; }

  int pieces() const { return k + m; }
  // What a piece holds of a whole block.
  uint64_t ShardSize() const { return RunBytes(block_bytes); }
  // What a piece holds of an object. Each block is padded by itself.
  uint64_t ShardFileSize(uint64_t length) const {
    return length / block_bytes * ShardSize() + RunBytes(length % block_bytes);
  }
  uint64_t RunBytes(uint64_t bytes) const { return (bytes + k - 1) / k; }

  bool operator==(const ErasureLayout&) const = default;
};

// The identity of an object. Every piece's header and checksums include it, so a piece of one
// object cannot be mistaken for another's.
struct ErasureObject {
  std::string id;
  uint64_t length = 0;
  ErasureLayout layout;

  // The size of each piece file, with its header and checksums.
  uint64_t PieceFileBytes() const;

  bool operator==(const ErasureObject&) const = default;
};

// The contents of a piece file's header.
struct PieceLabel {
  ErasureObject object;
  int piece = 0;

  // DataLoss: the header is damaged, or `file` is no piece of an object with that id.
  static absl::StatusOr<PieceLabel> Read(const FileReader& file, const std::string& id);
};

// Encodes an object from start to end, holding one block in memory.
class ErasureWriter {
 public:
  // Appends the head and the run of each piece that is wanted to its file.
  using Sink = std::function<absl::Status(Stripe)>;

  ErasureWriter(ErasureObject object, Sink sink);

  absl::Status Append(absl::string_view bytes);
  // DataLoss: the object did not have its stated length.
  absl::Status Finish();

 private:
  absl::Status WriteBlock();

  ErasureObject object_;
  ErasureCode code_;
  Sink sink_;
  std::string block_;
  uint64_t blocks_ = 0;
  uint64_t appended_ = 0;
};

// Reads any range of an object. It reads the data pieces, and falls back on parity for each block
// in which one is missing or damaged. DataLoss: a block has fewer than k good pieces. Unavailable:
// the same, but a drive that has not answered may have more.
class ErasureReader final : public FileReader {
 public:
  using Files = std::vector<std::shared_ptr<const FileReader>>;
  // By piece, further files that hold it too, as when a drive is back after its piece was rebuilt.
  using Duplicates = std::multimap<int, std::shared_ptr<const FileReader>>;

  // `files` has one file for each piece, or null for a piece that is missing. `on_damage` is told
  // of each piece in which a Read meets damage. `unreachable` is an error if the missing pieces may
  // be on drives that have not answered. A duplicate is read where its piece's file is damaged.
  ErasureReader(ErasureObject object, Files files, std::function<void(int)> on_damage = nullptr,
                absl::Status unreachable = {}, Duplicates duplicates = {});

  uint64_t size() const override { return object_.length; }
  absl::Status Read(uint64_t offset, std::span<char> out) const override;

  struct Damage {
    std::set<int> pieces;      // Missing, unanswered, or wrong in any byte.
    bool readable = true;      // Every block still has k good pieces.
    absl::Status unreachable;  // The error of a drive that has not answered, if any.
  };
  // Told how many bytes are about to be read. False ends the work.
  using Pace = absl::FunctionRef<bool(uint64_t bytes)>;
  // Reads every byte of every piece, or as far as `pace` allows.
  Damage Scrub(Pace pace) const;
  Damage Scrub() const {
    return Scrub([](uint64_t) { return true; });
  }

 private:
  // Fills `run` with a piece's part of a block. NotFound: it is missing. DataLoss: it is damaged.
  absl::Status ReadRun(const FileReader* file, int piece, uint64_t block,
                       std::span<char> run) const;
  bool ReadFromDuplicate(int piece, uint64_t block, std::span<char> run) const;
  uint64_t BlockBytes(uint64_t block) const;

  ErasureObject object_;
  ErasureCode code_;
  Files files_;
  std::function<void(int)> on_damage_;
  absl::Status unreachable_;
  Duplicates duplicates_;
};

}  // namespace embank
