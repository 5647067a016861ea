#include "src/transport/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <span>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr std::array<absl::string_view, 3> kRoleNames = {"read", "write", "admin"};
constexpr absl::string_view kOwnerPrefix = "owner=";
constexpr size_t kLeastTokenBytes = 16;
constexpr size_t kMostFileBytes = 256 * kKiB;
constexpr absl::Duration kLongestUnread = absl::Seconds(1);

bool IsNamespaceName(absl::string_view name) {
  return name.size() <= kMaxNamespaceNameBytes && std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
         });
}

absl::StatusOr<Token> ParseToken(const std::vector<absl::string_view>& words) {
  Token token{std::string(words[0])};
  if (token.secret.size() < kLeastTokenBytes || token.secret.size() > kMostTokenBytes ||
      !std::ranges::all_of(token.secret, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the first word is no token; use %d to %d visible ASCII characters, as from `openssl rand "
        "-hex 32`",
        kLeastTokenBytes, kMostTokenBytes));
  }
  if (words.size() == 1) return token;
  const auto* role = std::ranges::find(kRoleNames, absl::AsciiStrToLower(words[1]));
  if (role == kRoleNames.end())
    return absl::InvalidArgumentError("the second word is no role; use read, write or admin");
  token.grant.role = static_cast<Role>(role - kRoleNames.begin());
  for (absl::string_view word : std::span(words).subspan(2)) {
    if (absl::ConsumePrefix(&word, kOwnerPrefix)) {
      if (word.empty() || !IsNamespaceName(word) || !token.owner.empty()) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "its owner cannot be used; give one %sNAME, with 1 to %d ASCII letters, digits, '_', "
            "'-' and '.'",
            kOwnerPrefix, kMaxNamespaceNameBytes));
      }
      token.owner = std::string(word);
    } else if (IsNamespaceName(word)) {
      token.grant.namespaces.emplace(word);
    } else {
      return absl::InvalidArgumentError(
          "a word after the role is no namespace; name some, or none to allow all");
    }
  }
  return token;
}

}  // namespace

absl::string_view NameOf(Role role) { return kRoleNames[static_cast<size_t>(role)]; }

absl::StatusOr<Tokens> ParseTokens(absl::string_view text) {
  if (text.find('\0') != absl::string_view::npos)
    return absl::InvalidArgumentError("it has NUL bytes, as UTF-16 does; save it as UTF-8");
  Tokens tokens;
  int number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    const std::string place = absl::StrCat("line ", ++number);
    if (absl::StripAsciiWhitespace(line).find('\r') != absl::string_view::npos)
      return absl::InvalidArgumentError("its lines end in CR alone; save it with LF or CRLF");
    std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r,"), absl::SkipEmpty());
    words.erase(std::ranges::find_if(words, [](auto word) { return word[0] == '#'; }), words.end());
    if (words.empty()) continue;
    absl::StatusOr<Token> token = ParseToken(words);
    RETURN_IF_ERROR(Annotate(token.status(), place));
    if (FindToken(tokens, token->secret) != nullptr)
      return absl::InvalidArgumentError(place + ": an earlier line has this token; keep one");
    tokens.push_back(*std::move(token));
  }
  if (tokens.empty())
    return absl::InvalidArgumentError("it has no token; write one, as by `openssl rand -hex 32`");
  return tokens;
}

const Token* FindToken(const Tokens& tokens, absl::string_view secret) {
  const auto found = std::ranges::find_if(tokens, [&](const Token& token) {
    return token.secret.size() == secret.size() &&
           CRYPTO_memcmp(token.secret.data(), secret.data(), secret.size()) == 0;
  });
  return found == tokens.end() ? nullptr : &*found;
}

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(std::string path, Options options) {
  std::unique_ptr<TokenFile> file(new TokenFile(std::move(path), std::move(options)));
  const MutexLock lock(&file->mu_);
  file->read_at_ = Now();
  RETURN_IF_ERROR(file->Take(file->Read()));
  return file;
}

std::shared_ptr<const Tokens> TokenFile::tokens() {
  const absl::Time now = Now();
  const MutexLock lock(&mu_);
  if (absl::AbsDuration(now - read_at_) < kLongestUnread) return tokens_;
  read_at_ = now;
  if (absl::StatusOr<std::string> text = Read(); text != text_) {
    const absl::Status taken = Take(std::move(text));
    if (options_.note_change) options_.note_change(taken);
  }
  return tokens_;
}

absl::StatusOr<std::string> TokenFile::Read() const {
  std::ifstream file(path_, std::ios::binary);
  std::string text(kMostFileBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (file.eof()) return text.substr(0, file.gcount());
  return absl::InvalidArgumentError(
      file
          ? absl::StrCat("it has more than ", HumanBytes(kMostFileBytes), "; give a list of tokens")
          : absl::StrCat(std::generic_category().message(errno), "; give a file that can be read"));
}

absl::Status TokenFile::Take(absl::StatusOr<std::string> text) {
  text_ = std::move(text);
  absl::StatusOr<Tokens> parsed = text_.ok() ? ParseTokens(*text_) : text_.status();
  RETURN_IF_ERROR(
      Annotate(parsed.ok() && options_.check ? options_.check(*parsed) : parsed.status(),
               absl::StrCat("--token-file ", path_)));
  tokens_ = std::make_shared<const Tokens>(*std::move(parsed));
  return absl::OkStatus();
}

}  // namespace embank
