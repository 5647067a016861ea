// Cursors of changes as callers hold them: text that survives files and command lines.

#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "embank/stored/shard.pb.h"

namespace embank {

std::string FormatCursor(const stored::Cursor& cursor);

// nullopt unless FormatCursor has made the text.
std::optional<stored::Cursor> ParseCursor(absl::string_view text);

}  // namespace embank
