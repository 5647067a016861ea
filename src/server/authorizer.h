// Who may call what. docs/security.md has the table.

#pragma once

#include <memory>
#include <string>

#include "src/transport/tokens.h"

namespace embank {

// The method name under which all calls between servers are authorized.
inline constexpr absl::string_view kPeerMethod = "Peer";
// The direct lane's request for the store's id.
inline constexpr absl::string_view kIdentifyMethod = "Identify";

// Thread-safe.
class Authorizer {
 public:
  // With an empty path, anybody may do anything. The servers of a cluster need a token for each
  // other.
  static absl::StatusOr<Authorizer> Open(const std::string& token_file, bool in_cluster);

  // Unauthenticated: the token is unknown. PermissionDenied: the method takes more than it grants.
  // Whether the grant covers the call's namespace is left to CheckCovers.
  absl::StatusOr<Grant> Admit(absl::string_view method, absl::string_view token) const;

  // The mark by which a checkpoint remembers the token that created it. Empty if there are no
  // tokens.
  std::string CreatorMarkOf(absl::string_view token) const;
  // Whether the token may overwrite a checkpoint with that mark, in a namespace that it covers:
  // it may delete checkpoints, or it has made this one.
  bool MayOverwrite(absl::string_view token, absl::string_view mark) const;

  // The token that this server sends to the others: the first token that may do everything.
  std::string PeerToken() const;

 private:
  std::shared_ptr<TokenFile> file_;
};

absl::Status CheckCovers(const Grant& grant, const std::string& namespace_name);

// The number under which the files are staged that a caller sends with this restore token. Callers
// choose their tokens, and so must not reach the files of those who have other namespaces.
uint64_t StagingIdOf(const Grant& grant, uint64_t restore_token);

}  // namespace embank
