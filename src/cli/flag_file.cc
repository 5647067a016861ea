#include "src/cli/flag_file.h"

// Compiled into this file alone, so that the program needs no further library.
#define TOML_HEADER_ONLY 1
#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>
#include <optional>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "src/formats/errors.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

absl::Status BadLine(std::span<const absl::string_view> lines, size_t number,
                     absl::string_view problem) {
  // The parser may report the end of the file as a line past the last.
  number = std::clamp<size_t>(number, 1, lines.size());
  return absl::InvalidArgumentError(
      absl::StrFormat("line %d, %s: %s", number, formats::Quoted(lines[number - 1]), problem));
}

// A flag takes its value as written, and that need not be valid TOML: 48MiB without quotes, 1.10 as
// the name of a zone, a path that is not UTF-8. So each name and value of the line is rewritten as
// a TOML literal string with C escapes, which Unescaped undoes. Comments are dropped.
// nullopt means that a quote is not closed, or that double quotes hold a backslash.
std::optional<std::string> QuoteWords(absl::string_view line) {
  constexpr absl::string_view kPunctuation = " \t=,[]";
  const std::string word_ends = absl::StrCat(kPunctuation, "#'\"");
  std::string quoted;
  while (!line.empty() && line.front() != '#') {
    if (absl::StrContains(kPunctuation, line.front())) {
      quoted += line.front();
      line.remove_prefix(1);
      continue;
    }
    absl::string_view word = line.substr(0, line.find_first_of(word_ends));
    if (word.empty()) {
      const size_t close = line.find_first_of(line.front() == '"' ? "\"\\" : "'", 1);
      if (close == absl::string_view::npos || line[close] == '\\') return std::nullopt;
      word = line.substr(1, close - 1);
      line.remove_prefix(2);
    }
    line.remove_prefix(word.size());
    // A literal string cannot hold a single quote, so \' becomes \047.
    absl::StrAppend(&quoted, "'", absl::StrReplaceAll(absl::CEscape(word), {{"'", "047"}}), "' ");
  }
  return quoted;
}

std::string Unescaped(const std::string& word) {
  std::string bytes;
  absl::CUnescape(word, &bytes);
  return bytes;
}

// False if the node is a section or a nested list.
bool AppendValue(const toml::node& node, std::vector<std::string>& values) {
  if (node.is_string()) values.push_back(Unescaped(node.as_string()->get()));
  return node.is_string();
}

absl::StatusOr<toml::table> ParseToml(std::span<const absl::string_view> lines) {
  std::string document;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::optional<std::string> line = QuoteWords(lines[i]);
    if (!line) {
      return BadLine(lines, i + 1,
                     "a quote is not closed; write \"text\" without a backslash, or 'any text'");
    }
    absl::StrAppend(&document, *line, "\n");
  }
  toml::parse_result parsed = toml::parse(document);
  if (parsed) return std::move(parsed).table();
  // What the parser saw is the rewritten text, which would only confuse.
  const std::string description(parsed.error().description());
  return BadLine(
      lines, parsed.error().source().begin.line,
      absl::StrCat(description.substr(0, description.find(", saw ")),
                   R"(; write name = "value" or name = ["a", "b"], and each name once)"));
}

}  // namespace

std::string FlagInFile::Place() const {
  // Names are ASCII, so this shows a no-break space for what it is.
  return absl::StrFormat("line %d, setting '%.64s'", line, absl::CHexEscape(name));
}

absl::StatusOr<std::vector<FlagInFile>> ParseFlagFile(absl::string_view text) {
  if (text.find('\0') != absl::string_view::npos)
    return absl::InvalidArgumentError("it has NUL bytes, as UTF-16 does; save it as UTF-8");
  const std::string unix_text =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  const std::vector<absl::string_view> lines =
      absl::StrSplit(absl::StripSuffix(unix_text, "\n"), '\n');
  ASSIGN_OR_RETURN(const toml::table table, ParseToml(lines));

  std::vector<FlagInFile> flags;
  for (const auto& [key, node] : table) {
    FlagInFile flag{static_cast<int>(key.source().begin.line), Unescaped(std::string(key.str()))};
    const auto append = [&](const toml::node& value) { return AppendValue(value, flag.values); };
    const toml::array* list = node.as_array();
    if (list != nullptr ? !std::all_of(list->begin(), list->end(), append) : !append(node)) {
      return BadLine(lines, flag.line,
                     "the file takes no sections and no nested lists; write name = value");
    }
    flags.push_back(std::move(flag));
  }
  std::ranges::sort(flags, {}, &FlagInFile::line);
  return flags;
}

}  // namespace embank::cli
