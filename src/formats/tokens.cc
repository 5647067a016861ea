#include "src/formats/tokens.h"

#include <farmhash.h>

#include <charconv>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/formats/errors.h"
#include "src/formats/text_fields.h"

namespace embank::formats {

int64_t IdOfToken(absl::string_view token) {
  return static_cast<int64_t>(util::Fingerprint64(token.data(), token.size()));
}

std::optional<double> NumberOf(absl::string_view token) {
  absl::ConsumePrefix(&token, "+");
  double value = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), value);
  const bool found = error == std::errc() && end == token.end() && std::isfinite(value);
  return found ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> IntegerOf(absl::string_view token) {
  if (int64_t integer = 0; absl::SimpleAtoi(token, &integer)) return integer;
  // Beyond 2^53 a float64 may have lost the id's last digits.
  const std::optional<double> number = NumberOf(token);
  if (!number || std::trunc(*number) != *number || std::abs(*number) >= 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

absl::StatusOr<int64_t> TokenIds::Next(absl::string_view token) {
  ++rows_;
  if (tokens_ == Tokens::kNone) return rows_ - 1;
  if (tokens_ == Tokens::kIntegers) {
    if (const std::optional<int64_t> id = IntegerOf(token)) return *id;
    return absl::InvalidArgumentError(
        absl::StrCat("the token ", Quoted(token), " is not an int64; leave out --integer-tokens"));
  }
  all_integers_ = all_integers_ && IntegerOf(token);
  if (first_with_gap_.empty() && std::ranges::any_of(token, IsGap)) first_with_gap_ = Quoted(token);
  if (!IsUtf8(token) && not_utf8_++ == 0) first_not_utf8_ = Quoted(token);
  return IdOfToken(token);
}

std::vector<std::string> TokenIds::Notes() const {
  std::vector<std::string> notes;
  if (!chosen_ && tokens_ == Tokens::kNone) {
    notes.emplace_back(
        "the lines have no tokens, so the rows got the ids from 0 on; if the first column is "
        "tokens after all, pass --text-tokens");
  }
  if (!chosen_ && tokens_ == Tokens::kText && all_integers_ && rows_ > 0) {
    notes.emplace_back(
        "every token is an integer, and was taken as text, so look up \"7\" and not 7; to take "
        "the tokens as ids, pass --integer-tokens");
  }
  if (!first_with_gap_.empty()) {
    notes.push_back("tokens have spaces in them, the first being " + first_with_gap_);
  }
  if (not_utf8_ > 0) {
    notes.push_back(absl::StrFormat(
        "%d tokens are not UTF-8, the first being %s; look those up as bytes, or convert the file",
        not_utf8_, first_not_utf8_));
  }
  return notes;
}

}  // namespace embank::formats
