#include "src/server/authorizer.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

struct Need {
  absl::string_view method;
  Role role = Role::kAdmin;
  bool whole_server = false;
};

// A method that is not listed needs everything.
constexpr auto kNeeds = std::to_array<Need>({
    {"Lookup", Role::kRead},
    {"Prefetch", Role::kRead},
    {"Sample", Role::kRead},
    {"Retrieve", Role::kRead},
    {"GetShardMap", Role::kRead},
    {"ListNamespaces", Role::kRead},
    {"ListTables", Role::kRead},
    {"DescribeTable", Role::kRead},
    {"ListCheckpoints", Role::kRead},
    {"VerifyCheckpoint", Role::kRead},
    {"ReadCheckpoint", Role::kRead},
    {"GetStatus", Role::kRead, /*whole_server=*/true},
    {"Update", Role::kWrite},
    {"UpdateInRound", Role::kWrite},
    {"OpenWriter", Role::kWrite},
    {"Load", Role::kWrite},
    {"Evict", Role::kWrite},
    {"CreateTable", Role::kWrite},
    {"SetOptimizer", Role::kWrite},
    {"CreateCheckpoint", Role::kWrite},
    {"DropTable", Role::kAdmin},
    {"DropNamespace", Role::kAdmin},
    {"DeleteCheckpoint", Role::kAdmin},
    {"PruneCheckpoints", Role::kAdmin},
    {"RestoreCheckpoint", Role::kAdmin},
    {"StageCheckpoint", Role::kAdmin},
});

bool MayDoAll(const Token& token) {
  return token.grant.role == Role::kAdmin && token.grant.namespaces.empty();
}

absl::Status CheckHasPeerToken(const Tokens& tokens) {
  if (std::ranges::any_of(tokens, MayDoAll)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the servers of a cluster have no token for each other; add one with the role admin and no "
      "namespaces");
}

void LogChange(const absl::Status& taken) {
  if (taken.ok()) {
    LogInfo("the token file has changed, and its tokens now hold");
  } else {
    LogWarning(absl::StrCat("the earlier tokens still hold: ", taken.message()));
  }
}

}  // namespace

absl::StatusOr<Doorkeeper> Doorkeeper::Open(const std::string& token_file, bool in_cluster) {
  Doorkeeper doorkeeper;
  if (token_file.empty()) return doorkeeper;
  ASSIGN_OR_RETURN(
      doorkeeper.file_,
      TokenFile::Open(token_file, {in_cluster ? CheckHasPeerToken : nullptr, LogChange}));
  return doorkeeper;
}

absl::StatusOr<Grant> Doorkeeper::Admit(absl::string_view method, absl::string_view token) const {
  if (!file_) return Grant();
  const std::shared_ptr<const Tokens> tokens = file_->tokens();
  const Token* known = FindToken(*tokens, token);
  if (known == nullptr) {
    return absl::UnauthenticatedError(absl::StrCat(
        token.empty() ? "the call has no token" : "the server does not know the call's token",
        "; give the client one from the server's --token-file"));
  }
  const auto* listed = std::ranges::find(kNeeds, method, &Need::method);
  const Need need = listed != kNeeds.end() ? *listed : Need{.whole_server = true};
  if (known->grant.role < need.role) {
    return absl::PermissionDeniedError(
        absl::StrFormat("%s needs the role %s, and the token has %s; use another token", method,
                        NameOf(need.role), NameOf(known->grant.role)));
  }
  if (need.whole_server && !known->grant.namespaces.empty()) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "%s is about the whole server, and the token is only for %s; use another token", method,
        absl::StrJoin(known->grant.namespaces, ", ")));
  }
  return known->grant;
}

std::string Doorkeeper::PeerToken() const {
  return file_ ? std::ranges::find_if(*file_->tokens(), MayDoAll)->secret : "";
}

absl::Status CheckCovers(const Grant& grant, const std::string& namespace_name) {
  if (grant.Covers(namespace_name)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrFormat("the token is not for namespace '%.64s', only for %s; use another token",
                      namespace_name, absl::StrJoin(grant.namespaces, ", ")));
}

}  // namespace embank
