// Bearer tokens, and the file that lists them. docs/security.md has its format.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/base/mutex.h"

namespace embank {

inline constexpr size_t kMostTokenBytes = 512;

// Each role may do all that the roles before it may.
enum class Role : uint8_t { kRead, kWrite, kAdmin };
absl::string_view NameOf(Role role);

// What a token allows. By default, everything.
struct Grant {
  Role role = Role::kAdmin;
  std::set<std::string> namespaces;  // Empty: all, and the servers themselves.

  bool Covers(const std::string& name) const {
    return namespaces.empty() || namespaces.contains(name);
  }
};

struct Token {
  std::string secret;
  Grant grant;
  // Tokens with the same owner may overwrite each other's checkpoints, so that a token can be
  // replaced. Empty: it has none.
  std::string owner;
};
using Tokens = std::vector<Token>;

// Returns at least one token. InvalidArgument: names the line, and never quotes it, since it may
// hold a secret.
absl::StatusOr<Tokens> ParseTokens(absl::string_view text);

// Null if there is none. The time that it takes does not tell how much of a secret is right.
const Token* FindToken(const Tokens& tokens, absl::string_view secret);

// Thread-safe.
class TokenFile {
 public:
  struct Options {
    // A further check, which the file's tokens must pass before they are used.
    std::function<absl::Status(const Tokens&)> check;
    // Is called once for each change of the file, with OK if the new tokens are now in use.
    std::function<void(const absl::Status&)> note_change;
  };

  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(std::string path, Options options = {});

  // The tokens that the file held at most a second ago. While the file is unreadable or invalid,
  // the last valid tokens.
  std::shared_ptr<const Tokens> tokens() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  TokenFile(std::string path, Options options)
      : path_(std::move(path)), options_(std::move(options)) {}

  absl::StatusOr<std::string> Read() const;
  absl::Status Take(absl::StatusOr<std::string> text) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::string path_;
  const Options options_;
  Mutex mu_;
  absl::Time read_at_ ABSL_GUARDED_BY(mu_);
  absl::StatusOr<std::string> text_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const Tokens> tokens_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
