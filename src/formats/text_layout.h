// Tells whether the lines of a text file start with tokens, with ids or with their first value.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "src/formats/tensor.h"
#include "src/formats/tokens.h"

namespace embank::formats {

struct TextLayout {
  Tokens tokens = Tokens::kText;
  bool chosen = false;  // If not, it was concluded from the file.
  // If it is not OK, this ends the reading, so that wrong lines are reported first.
  absl::Status doubt;
  // These are only for Tokens::kNone.
  bool has_counts = false;
  std::optional<int64_t> rows;
};

// Reads as much of the files as it takes, which is all of them if their lines start with numbers.
// FailedPrecondition: they can be read in several ways; names the flag for each.
absl::StatusOr<TextLayout> FindTextLayout(std::span<const std::string> paths,
                                          const TokenChoice& choice, const FileOpener& open);

}  // namespace embank::formats
