// A row in memory and in RocksDB.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/strings/string_view.h"

namespace embank {

// The weights and slots follow this header directly. From `updates` on, the bytes are the value
// that RocksDB stores.
struct Row {
  static constexpr int64_t kNoStep = -1;

  int64_t id = 0;
  uint8_t heat = 0;             // RowCache's: the turns of its clock that the row outlasts unused.
  uint8_t dirty = 0;            // RowCache's: the write-backs that have yet to store the row.
  uint32_t updates = 0;         // Steps taken since the row was created or loaded.
  int64_t last_step = kNoStep;  // The highest step among them.

  static constexpr size_t kStoredHeaderBytes = sizeof(updates) + sizeof(last_step);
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
static_assert(sizeof(Row) == 24 && offsetof(Row, updates) == sizeof(Row) - Row::kStoredHeaderBytes);

// A row's key in RocksDB. Keys sort by table number, then by signed id.
class RowKey {
 public:
  RowKey(uint32_t table, int64_t id) {
    const uint64_t ordered = static_cast<uint64_t>(id) ^ kSignBit;
    for (int i = 0; i < 4; ++i) bytes_[i] = static_cast<char>(table >> (24 - 8 * i));
    for (int i = 0; i < 8; ++i) bytes_[4 + i] = static_cast<char>(ordered >> (56 - 8 * i));
  }

  static RowKey FirstOf(uint32_t table) { return {table, std::numeric_limits<int64_t>::min()}; }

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
