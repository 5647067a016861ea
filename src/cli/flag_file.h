// Reads the TOML file of `serve --config`. CLI11's own reader is not used, since it cuts a quoted
// value at a '#', and takes the lines after an unclosed list for its values.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embank::cli {

struct FlagInFile {
  int line = 0;
  std::string name;
  std::vector<std::string> values;

  // Its line and its name, for errors.
  std::string Place() const;
};

// Takes `name = value` and `name = [value, ...]`, each name once, and comments. A value is a bare
// word, or text in quotes without escapes, and is returned byte for byte. The flags are in the
// order of the file. InvalidArgument: names the line and the remedy.
absl::StatusOr<std::vector<FlagInFile>> ParseFlagFile(absl::string_view text);

}  // namespace embank::cli
