#include "src/server/redaction.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "src/store/layout.h"
#include "src/store/store.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"

namespace embank {
namespace {

constexpr absl::string_view kHiddenName = "<another namespace>";
constexpr absl::Duration kRelogInterval = absl::Minutes(1);
constexpr size_t kMostLoggedErrors = 64;

bool IsPathCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.' || c == '/';
}

bool IsNamespaceFolder(absl::string_view part) {
  return part.size() == layout::Folder(0).size() && std::ranges::all_of(part, absl::ascii_isxdigit);
}

// The NAME of NAME-00001-of-00008, whatever follows that.
std::optional<absl::string_view> NamespaceOfShard(absl::string_view part) {
  constexpr absl::string_view kSuffix = "-00000-of-00000";
  const auto found = std::ranges::find_end(part, kSuffix, [](char c, char form) {
    return form == '0' ? absl::ascii_isdigit(c) : c == form;
  });
  if (found.empty()) return std::nullopt;
  return part.substr(0, found.begin() - part.begin());
}

// Where the part of a path, a catalog's key or a shard's name starts that is another namespace's.
std::optional<size_t> FindForeignPart(absl::string_view word, const Grant& grant,
                                      const std::set<std::string>& folders) {
  if (absl::StartsWith(word, layout::kNamespaceKeys)) {
    const size_t start = absl::string_view(layout::kNamespaceKeys).size();
    if (!grant.Covers(std::string(word.substr(start)))) return start;
  }
  std::optional<size_t> unknown_folder;
  absl::string_view previous;
  for (const absl::string_view part : absl::StrSplit(word, '/')) {
    const size_t start = part.data() - word.data();
    // The shard decides, since a namespace that is being created is not among the folders yet.
    if (const auto name = NamespaceOfShard(part)) {
      if (grant.Covers(std::string(*name))) return std::nullopt;
      return unknown_folder.value_or(start);
    }
    if (part != word && previous != layout::kStagingFolder && IsNamespaceFolder(part)) {
      if (folders.contains(std::string(part))) return std::nullopt;
      unknown_folder = unknown_folder.value_or(start);
    }
    previous = part;
  }
  return unknown_folder;
}

// The length of the text in single quotes that starts at `start`, with them. Zero if none does.
size_t QuotedLength(absl::string_view line, size_t start) {
  if (line[start] != '\'' || (start > 0 && absl::ascii_isalnum(line[start - 1]))) return 0;
  for (size_t i = start + 1; i < line.size(); i += line[i] == '\\' ? 2 : 1) {
    if (line[i] == '\'') return i + 1 - start;
  }
  return 0;
}

std::string HideInLine(absl::string_view line, const Grant& grant,
                       const std::set<std::string>& folders) {
  std::string hidden;
  bool is_foreign = false;
  for (size_t at = 0; at < line.size();) {
    const absl::string_view before = line.substr(0, at);
    if (const size_t quoted = QuotedLength(line, at); quoted > 0) {
      const absl::string_view text = line.substr(at + 1, quoted - 2);
      if (absl::EndsWith(before, "namespace ")) {
        is_foreign = is_foreign || !grant.Covers(std::string(text));
      } else if (!absl::EndsWith(before, "table ") && !absl::EndsWith(before, "checkpoint ")) {
        // Those two are users' names, which may have any form.
        is_foreign = is_foreign || HideInLine(text, grant, folders) != text;
      }
      hidden += "'...'";
      at += quoted;
      continue;
    }
    const size_t end =
        std::find_if_not(line.begin() + at, line.end(), IsPathCharacter) - line.begin();
    const absl::string_view word = line.substr(at, std::max<size_t>(end - at, 1));
    const std::optional<size_t> foreign = FindForeignPart(word, grant, folders);
    absl::StrAppend(&hidden, word.substr(0, foreign.value_or(word.size())),
                    foreign ? kHiddenName : "");
    is_foreign = is_foreign || foreign.has_value();
    at += word.size();
  }
  return is_foreign ? hidden : std::string(line);
}

}  // namespace

std::string HideOtherNamespaces(absl::string_view message, const Grant& grant,
                                const std::set<std::string>& folders) {
  std::vector<std::string> lines = absl::StrSplit(message, '\n');
  for (std::string& line : lines) line = HideInLine(line, grant, folders);
  return absl::StrJoin(lines, "\n");
}

absl::Status ErrorRedactor::Redact(absl::Status outcome, absl::string_view method,
                                   const Grant& grant, const Store& store) {
  if (outcome.ok() || grant.namespaces.empty()) return outcome;
  std::set<std::string> folders;
  for (const auto& space : store.namespaces()) {
    if (grant.Covers(space->name())) folders.insert(layout::Folder(space->uid()));
  }
  const std::string shown = HideOtherNamespaces(outcome.message(), grant, folders);
  if (shown == outcome.message()) return outcome;

  const MutexLock lock(&mu_);
  if (const absl::Time now = Now(); now > forget_at_ || logged_.size() >= kMostLoggedErrors) {
    logged_.clear();
    forget_at_ = now + kRelogInterval;
  }
  if (logged_.emplace(outcome.message()).second) {
    LogWarning(absl::StrCat(
        method, " by a token for ", absl::StrJoin(grant.namespaces, ", "),
        " failed, and its caller was not told of other namespaces: ", outcome.message()));
  }
  return {outcome.code(), absl::StrCat(shown, " (the server's log has the whole error)")};
}

}  // namespace embank
