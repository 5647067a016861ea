// The part of Node that drains, undrains and forgets servers, and changes the parity.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/node.h"
#include "src/cluster/parity.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A conflict with another edit becomes Unavailable, so that the caller tries again.
absl::Status CommitMembership(Catalog& catalog, const Catalog::Transaction& transaction) {
  const absl::Status committed = catalog.Commit(transaction).status();
  return absl::IsAborted(committed) ? absl::UnavailableError(committed.message()) : committed;
}

}  // namespace

absl::Status Node::EditMembership(const v1::DrainRequest& request) {
  RETURN_IF_ERROR(CheckPathName("server", request.name(), kMaxNamespaceNameBytes));
  RETURN_IF_ERROR(Refresh());
  const std::shared_ptr<const ClusterView> present = view();
  const ClusterView::Server* server = present->Named(request.name());
  if (server == nullptr) {
    return absl::NotFoundError(absl::StrFormat(
        "cluster '%s' has no server '%s'; see `embank status`", options_.cluster, request.name()));
  }
  // The commit depends on the edit key, so that two concurrent drains cannot each count on the
  // other's server staying in use.
  const std::string key = layout::kMemberKeys + request.name();
  Catalog::Transaction transaction{
      .expected_revisions = {{layout::kEditKey, present->image->At(layout::kEditKey).revision}},
      .puts = {{layout::kEditKey, ""}}};
  stored::MemberRecord member = server->member;
  member.set_draining(request.action() != v1::DrainRequest::UNDRAIN);
  member.set_drained(member.draining() && server->is_drained());
  if (request.action() == v1::DrainRequest::FORGET) {
    if (server->live || !server->member.draining()) {
      return absl::FailedPreconditionError(
          absl::StrFormat("server '%s' is still %s; drain it and switch it off first",
                          request.name(), server->live ? "up" : "in use"));
    }
    transaction.expected_revisions[layout::kLiveKeys + request.name()] = 0;
    transaction.erased_keys = {key, layout::kDiskKeys + request.name()};
  } else if (member.draining() == server->member.draining()) {
    return Announce();
  } else {
    transaction.puts[key] = member.SerializeAsString();
  }
  const auto others = std::ranges::count_if(present->servers, [&](const auto& item) {
    return &item.second != server && item.second.live && !item.second.member.draining();
  });
  if (request.action() == v1::DrainRequest::DRAIN && others <= present->cluster.parity_pieces()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "without server '%s', %d would be left, and parity %d needs %d; add a server first",
        request.name(), others, present->cluster.parity_pieces(),
        present->cluster.parity_pieces() + 1));
  }
  RETURN_IF_ERROR(CommitMembership(*catalog_, transaction));
  return Announce();
}

absl::Status Node::SetParity(int parity) {
  RETURN_IF_ERROR(Refresh());
  RETURN_IF_ERROR(CommitParity(*catalog_, *view(), parity));
  return Announce();
}

absl::Status Node::MarkDrained(const ClusterView& view, const std::string& name) {
  const ClusterView::Server* server = view.Named(name);
  if (server == nullptr || !server->member.draining())
    return absl::UnavailableError(absl::StrFormat("the drain of server '%s' was called off", name));
  if (server->member.drained()) return absl::OkStatus();
  stored::MemberRecord member = server->member;
  member.set_drained(true);
  const Catalog::Entry entry = view.image->At(layout::kMemberKeys + name);
  return CommitMembership(
      *catalog_, {.expected_revisions = {{entry.key, entry.revision}},
                  .puts = {{entry.key, member.SerializeAsString()}, {layout::kEditKey, ""}}});
}

}  // namespace embank
