// A row in memory and in RocksDB.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>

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

// The weights and slots follow this header directly, as the table's RowPacking has them. From
// `count` on, the bytes are the value that RocksDB stores.
struct Row {
  static constexpr int64_t kNoStep = -1;

  int64_t id = 0;
  // The next three fields are managed by RowCache.
  uint8_t heat = 0;             // How many passes of the CLOCK sweep the row survives unused.
  uint8_t dirty = 0;            // One bit for each write-back that has yet to store the row.
  bool erased = false;          // The row is deleted, even if RocksDB still has it.
  uint32_t count = 0;           // How often updates have named the id.
  int64_t last_step = kNoStep;  // The highest step since the last update without a step.

  uint64_t version : 63 = 0;  // The TableFacts::version after its last change.
  // It has changed in `last_step` after a caller was told of that step.
  uint64_t is_late : 1 = 0;

  // Format 1 ends the header before `version`.
  static constexpr size_t kFormat1HeaderBytes = sizeof(count) + sizeof(last_step);
  static constexpr size_t kStoredHeaderBytes = kFormat1HeaderBytes + sizeof(uint64_t);
  static constexpr size_t StoredBytes(size_t words) {
    return kStoredHeaderBytes + words * sizeof(float);
  }

  // The header of an entry's stored form.
  static Row HeaderIn(int64_t id, const char* stored) {
    Row header{.id = id};
    std::memcpy(header.stored(), stored, kStoredHeaderBytes);
    return header;
  }

  // Appends the stored form, which has `bytes`, of a value from RocksDB. An entry of format 1 gets
  // version 0. Returns false if the value has another length.
  static bool AppendStored(absl::string_view value, size_t bytes, std::string& out) {
    if (value.size() + (kStoredHeaderBytes - kFormat1HeaderBytes) == bytes) {
      out.append(value.data(), kFormat1HeaderBytes);
      out.append(kStoredHeaderBytes - kFormat1HeaderBytes, '\0');
      value.remove_prefix(kFormat1HeaderBytes);
    } else if (value.size() != bytes) {
      return false;
    }
    out.append(value.data(), value.size());
    return true;
  }

  float* values() { return reinterpret_cast<float*>(this + 1); }
  const float* values() const { return reinterpret_cast<const float*>(this + 1); }
  char* stored() { return reinterpret_cast<char*>(this + 1) - kStoredHeaderBytes; }
  const char* stored() const {
    return reinterpret_cast<const char*>(this + 1) - kStoredHeaderBytes;
  }
};
static_assert(sizeof(Row) == 32 && offsetof(Row, count) == sizeof(Row) - Row::kStoredHeaderBytes);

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

  static uint32_t TableOf(absl::string_view key) {
    uint32_t prefix = 0;
    for (const char byte : key.substr(0, 4)) prefix = prefix << 8 | static_cast<uint8_t>(byte);
    return prefix / 4;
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
