// The fields of a line of word vectors.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"

namespace embank::formats {

// Only spaces and tabs separate fields. Real vocabularies have tokens with no-break spaces and the
// like.
inline bool IsGap(char byte) { return byte == ' ' || byte == '\t'; }

inline void SkipGap(absl::string_view& text) {
  text.remove_prefix(std::ranges::find_if_not(text, IsGap) - text.begin());
}

inline absl::string_view FirstField(absl::string_view text) {
  return text.substr(0, std::ranges::find_if(text, IsGap) - text.begin());
}

inline absl::string_view TakeField(absl::string_view& text) {
  const absl::string_view field = FirstField(text);
  text.remove_prefix(field.size());
  SkipGap(text);
  return field;
}

// numpy.savetxt marks its header so. In a file with tokens, '#' is one of them.
inline bool IsComment(absl::string_view line) { return FirstField(line) == "#"; }

// What a first line of two integers announces.
struct Counts {
  uint64_t rows = 0;
  uint32_t columns = 0;
};

inline std::optional<Counts> CountsOf(absl::string_view line) {
  Counts counts;
  const bool found = absl::SimpleAtoi(TakeField(line), &counts.rows) &&
                     absl::SimpleAtoi(line, &counts.columns) && counts.columns > 0;
  return found ? std::optional(counts) : std::nullopt;
}

}  // namespace embank::formats
