#include "src/table/cursor.h"

#include "absl/strings/escaping.h"
#include "storage/base/envelope.h"

namespace embank {
namespace {

constexpr absl::string_view kCursorMagic = "EMBKCRSR";

}  // namespace

std::string FormatCursor(const stored::Cursor& cursor) {
  return absl::WebSafeBase64Escape(Seal(kCursorMagic, cursor.SerializeAsString()));
}

std::optional<stored::Cursor> ParseCursor(absl::string_view text) {
  std::string sealed;
  if (!absl::WebSafeBase64Unescape(text, &sealed)) return std::nullopt;
  auto cursor = UnsealMessage<stored::Cursor>(kCursorMagic, sealed, "the cursor");
  if (!cursor.ok() || cursor->versions_size() != cursor->leads_size()) return std::nullopt;
  return *std::move(cursor);
}

}  // namespace embank
