// Who may call what. docs/security.md has the table.

#pragma once

#include <memory>
#include <string>

#include "src/transport/tokens.h"

namespace embank {

// Stands for all that servers ask of each other.
inline constexpr absl::string_view kPeerMethod = "Peer";

// Thread-safe.
class Doorkeeper {
 public:
  // With an empty path, anybody may do anything. The servers of a cluster need a token for each
  // other.
  static absl::StatusOr<Doorkeeper> Open(const std::string& token_file, bool in_cluster);

  // Unauthenticated: the token is unknown. PermissionDenied: the method takes more than it grants.
  // Whether the grant covers the call's namespace is left to CheckCovers.
  absl::StatusOr<Grant> Admit(absl::string_view method, absl::string_view token) const;

  // What this server shows to the others: the first token that may do everything.
  std::string PeerToken() const;

 private:
  std::shared_ptr<TokenFile> file_;
};

absl::Status CheckCovers(const Grant& grant, const std::string& namespace_name);

}  // namespace embank
