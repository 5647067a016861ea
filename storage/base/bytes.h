// Views between numbers and their bytes. Every format is little-endian, as the machine is.

#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "absl/strings/string_view.h"

namespace embank {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// The bytes of a contiguous range of numbers.
template <typename Range>
absl::string_view AsBytes(const Range& range) {
  return {reinterpret_cast<const char*>(std::data(range)),
          std::size(range) * sizeof(*std::data(range))};
}

// The whole numbers in a string, whose buffer is always aligned for them.
template <typename T>
std::span<const T> AsNumbers(const std::string& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Resizes `bytes` to hold `count` numbers and returns them for writing.
template <typename T>
std::span<T> ResizeToNumbers(std::string& bytes, size_t count) {
  bytes.resize(count * sizeof(T));
  return {reinterpret_cast<T*>(bytes.data()), count};
}

template <typename T>
void AppendNumber(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

// Reads a number at any alignment. The caller has checked the length.
template <typename T>
T NumberAt(absl::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

// A size for people, such as "1.5 GiB".
std::string HumanBytes(uint64_t bytes);

inline size_t TotalSize(std::span<const absl::string_view> parts) {
  size_t bytes = 0;
  for (const absl::string_view part : parts) bytes += part.size();
  return bytes;
}

}  // namespace embank
