#include "src/cli/flag_file.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "src/formats/errors.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

// Reads text whose lines end in LF.
class FlagParser {
 public:
  explicit FlagParser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<std::vector<FlagInFile>> Parse() {
    std::vector<FlagInFile> flags;
    for (SkipEmptyLines(); !rest_.empty(); SkipEmptyLines()) {
      const absl::string_view line = rest_.substr(0, rest_.find('\n'));
      FlagInFile flag{line_, TakeWord()};
      if (flag.name.empty() || !Take("=")) {
        return absl::InvalidArgumentError(
            absl::StrFormat("line %d: %s is no setting; write name = value, with no sections",
                            flag.line, formats::Quoted(line)));
      }
      RETURN_IF_ERROR(Annotate(
          std::ranges::count(flags, flag.name, &FlagInFile::name) == 0
              ? TakeValues(flag.values)
              : absl::InvalidArgumentError("an earlier line sets it; keep one, or write a list"),
          flag.Place()));
      flags.push_back(std::move(flag));
    }
    return flags;
  }

 private:
  absl::string_view TakeUntil(absl::string_view ends) {
    const absl::string_view taken = rest_.substr(0, rest_.find_first_of(ends));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Spaces, and a comment after them.
  void SkipBlanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    if (absl::StartsWith(rest_, "#")) TakeUntil("\n");
  }

  bool Take(absl::string_view sign) {
    SkipBlanks();
    return absl::ConsumePrefix(&rest_, sign);
  }

  void SkipEmptyLines() {
    while (Take("\n")) ++line_;
  }

  std::string TakeWord() { return std::string(TakeUntil(" \t\n#=,[]\"'")); }

  absl::StatusOr<std::string> TakeValue() {
    if (Take("'")) {
      const absl::string_view value = TakeUntil("'\n");
      if (absl::ConsumePrefix(&rest_, "'")) return std::string(value);
    } else if (Take("\"")) {
      const absl::string_view value = TakeUntil("\"\\\n");
      if (absl::ConsumePrefix(&rest_, "\"")) return std::string(value);
    } else if (std::string word = TakeWord(); !word.empty()) {
      return word;
    }
    return absl::InvalidArgumentError(
        "a value is missing or not closed; write a number, true, false, \"text\" without a "
        "backslash, or 'any text'");
  }

  // All that follows the equals sign.
  absl::Status TakeValues(std::vector<std::string>& values) {
    if (Take("[")) {
      for (SkipEmptyLines(); !Take("]"); SkipEmptyLines()) {
        ASSIGN_OR_RETURN(values.emplace_back(), TakeValue());
        SkipEmptyLines();
        if (!Take(",") && !absl::StartsWith(rest_, "]"))
          return absl::InvalidArgumentError(R"(the list lacks a ',' or its ']'; write ["a", "b"])");
      }
    } else {
      ASSIGN_OR_RETURN(values.emplace_back(), TakeValue());
    }
    SkipBlanks();
    if (const absl::string_view more = TakeUntil("\n"); !more.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          formats::Quoted(more), " follows the value; put text in quotes, and a list in brackets"));
    }
    return absl::OkStatus();
  }

  absl::string_view rest_;
  int line_ = 1;
};

}  // namespace

std::string FlagInFile::Place() const {
  // Names are ASCII, so this shows a no-break space for what it is.
  return absl::StrFormat("line %d, setting '%.64s'", line, absl::CHexEscape(name));
}

absl::StatusOr<std::vector<FlagInFile>> ParseFlagFile(absl::string_view text) {
  if (text.find('\0') != absl::string_view::npos)
    return absl::InvalidArgumentError("it has NUL bytes, as UTF-16 does; save it as UTF-8");
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  return FlagParser(lines).Parse();
}

}  // namespace embank::cli
