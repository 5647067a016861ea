// Markup in which only the program's own literals can be tags.

#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"

namespace embank {

class Html {
 public:
  Html() = default;

  // Puts up to ten arguments in the places $0 to $9 of `pattern`. All but Html are escaped, which
  // makes them safe as text and inside quoted attributes.
  template <size_t N, typename... Arguments>
  explicit Html(const char (&pattern)[N], const Arguments&... arguments)
      : markup_(absl::Substitute(absl::string_view(pattern), Escaped(arguments)...)) {}

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  static const std::string& Escaped(const Html& html) { return html.markup_; }
  static std::string Escaped(const absl::AlphaNum& text) {
    return absl::StrReplaceAll(
        text.Piece(),
        {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
  }

  std::string markup_;
};

}  // namespace embank
