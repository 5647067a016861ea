// A row in memory and in RocksDB.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/strings/string_view.h"

namespace embank {

// What a shard can keep about an id. Only the first kind has weights and slots.
enum class RowKind : uint8_t {
  kRow,
  kCandidate,  // The count of an id that has not been admitted.
  // A tombstone: the step in which an id's row was last evicted. The id may have a new row since.
  kEviction,
};
inline constexpr std::array kRowKinds = {RowKind::kRow, RowKind::kCandidate, RowKind::kEviction};

// The weights and slots follow this header directly. From `count` on, the bytes are the value that
// RocksDB stores.
struct Row {
  static constexpr int64_t kNoStep = -1;

  int64_t id = 0;
  // The next three fields are managed by RowCache.
  uint8_t heat = 0;             // How many passes of the CLOCK sweep the row survives unused.
  uint8_t dirty = 0;            // One bit for each write-back that has yet to store the row.
  bool erased = false;          // The row is deleted, even if RocksDB still has it.
  uint32_t count = 0;           // How often updates have named the id.
  int64_t last_step = kNoStep;  // The highest step since the last update without a step.

  static constexpr size_t kStoredHeaderBytes = sizeof(count) + sizeof(last_step);
  static constexpr size_t StoredBytes(size_t floats) {
    return kStoredHeaderBytes + floats * sizeof(float);
  }

  float* values() { return reinterpret_cast<float*>(this + 1); }
  const float* values() const { return reinterpret_cast<const float*>(this + 1); }
  char* stored() { return reinterpret_cast<char*>(this + 1) - kStoredHeaderBytes; }
  const char* stored() const {
    return reinterpret_cast<const char*>(this + 1) - kStoredHeaderBytes;
  }
};
static_assert(sizeof(Row) == 24 && offsetof(Row, count) == sizeof(Row) - Row::kStoredHeaderBytes);

// Adds two counts, saturating at the largest uint32.
constexpr uint32_t SumOfCounts(uint32_t a, uint32_t b) {
  return a + std::min(b, std::numeric_limits<uint32_t>::max() - a);
}

// Whether an entry's last step is known to be before `step`.
constexpr bool IsBefore(int64_t last_step, int64_t step) {
  return last_step != Row::kNoStep && last_step < step;
}

// A row's key in RocksDB. Keys sort by table number, then by kind, then by signed id.
class RowKey {
 public:
  RowKey(uint32_t table, int64_t id, RowKind kind = RowKind::kRow) {
    const uint32_t prefix = 4 * table + static_cast<uint32_t>(kind);
    const uint64_t ordered = static_cast<uint64_t>(id) ^ kSignBit;
    for (int i = 0; i < 4; ++i) bytes_[i] = static_cast<char>(prefix >> (24 - 8 * i));
    for (int i = 0; i < 8; ++i) bytes_[4 + i] = static_cast<char>(ordered >> (56 - 8 * i));
  }

  static RowKey FirstOf(uint32_t table, RowKind kind = RowKind::kRow) {
    return {table, std::numeric_limits<int64_t>::min(), kind};
  }
  static RowKey EndOf(uint32_t table, RowKind kind) {
    RowKey end = FirstOf(table, kind);
    ++end.bytes_[3];
    return end;
  }

  static int64_t IdOf(absl::string_view key) {
    uint64_t ordered = 0;
    for (const char byte : key.substr(4)) ordered = ordered << 8 | static_cast<uint8_t>(byte);
    return static_cast<int64_t>(ordered ^ kSignBit);
  }

  absl::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  static constexpr uint64_t kSignBit = uint64_t{1} << 63;

  std::array<char, 12> bytes_{};
};

}  // namespace embank
