#include "src/server/authorizer.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/checkpoint/transfers.h"
#include "src/transport/creator_mark.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

struct Need {
  absl::string_view method;
  Role role = Role::kAdmin;
  bool whole_server = false;
};

// A method that is not listed needs a token that may do everything.
constexpr auto kNeeds = std::to_array<Need>({
    {kIdentifyMethod, Role::kRead},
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
    {"GetJobFile", Role::kRead},
    {"GetStatus", Role::kRead, /*whole_server=*/true},
    {"Update", Role::kWrite},
    {"UpdateInRound", Role::kWrite},
    {"OpenWriter", Role::kWrite},
    {"Load", Role::kWrite},
    {"Evict", Role::kWrite},
    {"CreateTable", Role::kWrite},
    {"SetOptimizer", Role::kWrite},
    {"Purge", Role::kWrite},
    {"MergeChanges", Role::kWrite},
    {"AlterTable", Role::kWrite},
    {"ReplaceTable", Role::kWrite},
    {"CreateCheckpoint", Role::kWrite},
    {"PutJobFile", Role::kWrite},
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

absl::StatusOr<Authorizer> Authorizer::Open(const std::string& token_file, bool in_cluster) {
  Authorizer authorizer;
  if (token_file.empty()) return authorizer;
  ASSIGN_OR_RETURN(
      authorizer.file_,
      TokenFile::Open(token_file, {in_cluster ? CheckHasPeerToken : nullptr, LogChange}));
  return authorizer;
}

absl::StatusOr<Grant> Authorizer::Admit(absl::string_view method, absl::string_view token) const {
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

std::string Authorizer::CreatorMarkOf(absl::string_view token) const {
  if (!file_) return "";
  const std::shared_ptr<const Tokens> tokens = file_->tokens();
  const Token* known = FindToken(*tokens, token);
  // The token may have been removed from the file since the call was admitted.
  return NewCreatorMark(known != nullptr ? *known : Token{std::string(token)});
}

bool Authorizer::MayOverwrite(absl::string_view token, absl::string_view mark) const {
  if (!file_) return true;
  const std::shared_ptr<const Tokens> tokens = file_->tokens();
  const Token* known = FindToken(*tokens, token);
  return known != nullptr &&
         (known->grant.role == Role::kAdmin || IsCreator(*known, *tokens, mark));
}

std::string Authorizer::PeerToken() const {
  return file_ ? std::ranges::find_if(*file_->tokens(), MayDoAll)->secret : "";
}

absl::Status CheckCovers(const Grant& grant, const std::string& namespace_name) {
  if (grant.Covers(namespace_name)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrFormat("the token is not for '%.64s', only for the namespaces %s; use another token",
                      namespace_name, absl::StrJoin(grant.namespaces, ", ")));
}

uint64_t StagingIdOf(const Grant& grant, uint64_t restore_token) {
  if (grant.namespaces.empty()) return restore_token;
  const std::string text =
      absl::StrCat(StagingKey(restore_token), " ", absl::StrJoin(grant.namespaces, " "));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return std::bit_cast<std::array<uint64_t, sizeof(digest) / sizeof(uint64_t)>>(digest)[0];
}

}  // namespace embank
