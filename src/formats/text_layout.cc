#include "src/formats/text_layout.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "src/formats/errors.h"
#include "src/formats/line_reader.h"
#include "src/formats/text_fields.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// Once words are this far ahead of fractions, the rest of the first column is not looked at.
constexpr int64_t kEnoughWords = 100;

size_t CountFields(absl::string_view line) {
  size_t fields = 0;
  for (; !line.empty(); ++fields) TakeField(line);
  return fields;
}

// Whether a line is "0 1 2 ...", which is how pandas names the columns of an array.
bool NumbersColumns(absl::string_view line) {
  int column = 0;
  while (!line.empty() && FirstField(line) == absl::StrCat(column)) {
    TakeField(line);
    ++column;
  }
  return line.empty() && column > 1;
}

// The first two lines after any comments.
struct Opening {
  std::optional<Counts> counts;  // The first line, if it has the form of a count line.
  size_t second_fields = 0;
  bool numbers_columns = false;

  bool announces_tokens() const {
    return counts && (second_fields == 0 || second_fields > counts->columns);
  }
  // With two columns, the count line has the form of a row.
  bool announces_values() const {
    return counts && second_fields == counts->columns && second_fields != 2;
  }
};

absl::StatusOr<Opening> ReadOpening(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path, open));
  std::optional<absl::string_view> line;
  do {
    ASSIGN_OR_RETURN(line, lines.Next());
  } while (line && IsComment(*line));
  if (!line) return Opening();
  Opening opening{.counts = CountsOf(*line), .numbers_columns = NumbersColumns(*line)};
  ASSIGN_OR_RETURN(line, lines.Next());
  opening.second_fields = CountFields(line.value_or(""));
  return opening;
}

// What the rows start with.
struct FirstColumn {
  void Add(absl::string_view field) {
    ++rows;
    const std::optional<int64_t> integer = IntegerOf(field);
    ascending = ascending && integer && (rows == 1 || *integer > last);
    last = integer.value_or(0);
    if (integer) return;
    const std::optional<double> number = NumberOf(field);
    if (!number) {
      ++words;
    } else if (std::trunc(*number) != *number) {
      ++fractions;
      below_one = below_one || *number < 1;
    }
  }

  int64_t rows = 0;
  int64_t words = 0;
  int64_t fractions = 0;
  bool below_one = false;  // Some fraction is, as weights are and codes such as 250.01 are not.
  bool ascending = true;   // All are integers in order, as in an export.
  int64_t last = 0;
};

absl::StatusOr<FirstColumn> ReadFirstColumn(std::span<const std::string> paths, bool has_counts,
                                            absl::FunctionRef<bool(const FirstColumn&)> is_enough,
                                            const FileOpener& open) {
  FirstColumn column;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path, open));
    bool counts_ahead = has_counts;
    for (const int64_t rows_before = column.rows; !is_enough(column);) {
      ASSIGN_OR_RETURN(const std::optional<absl::string_view> line, lines.Next());
      if (!line) break;
      if (column.rows == rows_before && IsComment(*line)) continue;
      if (!std::exchange(counts_ahead, false)) column.Add(FirstField(*line));
    }
  }
  return column;
}

// For files whose count line shows that there are tokens.
absl::StatusOr<TextLayout> KindOfTokens(std::span<const std::string> paths,
                                        const TokenChoice& choice, const FileOpener& open) {
  const auto unlike_export = [](const FirstColumn& column) { return !column.ascending; };
  ASSIGN_OR_RETURN(const FirstColumn column, ReadFirstColumn(paths, true, unlike_export, open));
  if (column.rows == 0 || !column.ascending) return TextLayout();
  if (choice.if_like_export) return TextLayout{*choice.if_like_export, /*chosen=*/true};
  return TextLayout{
      .doubt =
          Unusable(paths.front(),
                   "its tokens are integers in order, which may be ids or text; pass "
                   "--integer-tokens if they are ids, as in an export, or else --text-tokens")};
}

}  // namespace

absl::StatusOr<TextLayout> FindTextLayout(std::span<const std::string> paths,
                                          const TokenChoice& choice, const FileOpener& open) {
  const bool chosen = choice.given.has_value();
  if (chosen && choice.given != Tokens::kNone) return TextLayout{*choice.given, chosen};
  ASSIGN_OR_RETURN(const Opening opening, ReadOpening(paths.front(), open));
  if (!chosen && opening.announces_tokens()) return KindOfTokens(paths, choice, open);

  const bool has_counts = opening.announces_values();
  const auto has_words = [&](const FirstColumn& column) {
    return !chosen && column.words > column.fractions + kEnoughWords;
  };
  ASSIGN_OR_RETURN(const FirstColumn column, ReadFirstColumn(paths, has_counts, has_words, open));
  TextLayout values_alone{
      .tokens = Tokens::kNone, .chosen = chosen, .has_counts = has_counts, .rows = column.rows};
  if (chosen) return values_alone;
  if (column.rows == 0 || (column.words > 0 && column.words >= column.fractions)) {
    return TextLayout();
  }
  if (has_counts) return values_alone;
  if (!column.below_one) {
    return Unusable(paths.front(),
                    "its lines start with numbers, which may be ids, tokens or the first values "
                    "of the rows; pass --integer-tokens, --text-tokens or --no-tokens");
  }
  const bool may_count = opening.counts && opening.counts->columns == 2 &&
                         std::cmp_equal(opening.counts->rows, column.rows - 1);
  if (opening.numbers_columns || may_count) {
    return Unusable(paths.front(),
                    "its first line may be a heading or a row; remove the line if it is a "
                    "heading, or else pass --no-tokens");
  }
  return values_alone;
}

}  // namespace embank::formats
