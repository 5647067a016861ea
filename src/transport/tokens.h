// Bearer tokens, and the file that lists them. docs/security.md has its format.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace embank {

inline constexpr size_t kMostTokenBytes = 512;

// Each includes those before it.
enum class Role : uint8_t { kRead, kWrite, kAdmin };
absl::string_view NameOf(Role role);

// By default, everything.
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
};
using Tokens = std::vector<Token>;

// At least one. InvalidArgument: names the line, and never quotes it.
absl::StatusOr<Tokens> ParseTokens(absl::string_view text);

// Null if there is none. The time that it takes does not tell how much of a secret is right.
const Token* FindToken(const Tokens& tokens, absl::string_view secret);

// Thread-safe.
class TokenFile {
 public:
  struct Options {
    // What the tokens must pass besides.
    std::function<absl::Status(const Tokens&)> check;
    // Is told once of each change, and whether that was taken up.
    std::function<void(const absl::Status&)> note_change;
  };

  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(std::string path, Options options = {});

  // As the file was a second ago at most. While it cannot be used, as it last could.
  std::shared_ptr<const Tokens> tokens() ABSL_LOCKS_EXCLUDED(mu_);

 private:
  TokenFile(std::string path, Options options)
      : path_(std::move(path)), options_(std::move(options)) {}

  absl::StatusOr<std::string> Read() const;
  absl::Status Take(absl::StatusOr<std::string> text) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::string path_;
  const Options options_;
  absl::Mutex mu_;
  absl::Time read_at_ ABSL_GUARDED_BY(mu_);
  absl::StatusOr<std::string> text_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const Tokens> tokens_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
