#include "src/formats/errors.h"

#include <cwchar>
#include <locale>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace embank::formats {

std::string Quoted(absl::string_view text) {
  constexpr size_t kMostBytes = 200;
  size_t shown = std::min(text.size(), kMostBytes);
  while (shown < text.size() && shown > 0 && (text[shown] & 0xc0) == 0x80) --shown;
  const absl::string_view start = text.substr(0, shown);
  return absl::StrCat("'", IsUtf8(start) ? absl::Utf8SafeCEscape(start) : absl::CHexEscape(start),
                      shown < text.size() ? "...'" : "'");
}

absl::Status Damaged(absl::string_view path, absl::string_view problem) {
  return absl::DataLossError(absl::StrCat(
      path, ": ", problem, "; the file is damaged or cut short, so copy or save it again"));
}

absl::Status Unusable(absl::string_view path, absl::string_view problem) {
  return absl::FailedPreconditionError(absl::StrCat(path, ": ", problem));
}

bool IsUtf8(absl::string_view text) {
  static const auto& decoder =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::mbstate_t state{};
  const auto* start = reinterpret_cast<const char8_t*>(text.data());
  return static_cast<size_t>(decoder.length(state, start, start + text.size(), text.size())) ==
         text.size();
}

}  // namespace embank::formats
