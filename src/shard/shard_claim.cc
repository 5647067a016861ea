#include "src/shard/shard_claim.h"

#include <algorithm>

#include "embank/stored/catalog.pb.h"
#include "storage/base/invariant.h"

namespace embank {

absl::StatusOr<std::shared_ptr<ShardClaim>> ShardClaim::Take(Catalog& catalog, std::string key,
                                                             ClaimTerms terms) {
  ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog.Get(key));
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
  std::shared_ptr<ShardClaim> claim(new ShardClaim(catalog, std::move(key)));
  claim->epoch_ = std::max(record.epoch(), terms.least_epoch) + 1;
  Contents contents{.owner = std::move(terms.owner)};
  if (!terms.afresh) {
    claim->found_snapshot_ = contents.snapshot = record.snapshot();
    for (const auto& group : record.journal()) {
      contents.drives[claim->found_drives_.emplace_back(group.ids().begin(), group.ids().end())] =
          0;
    }
  }
  const MutexLock lock(&claim->mu_);
  claim->revision_ = entry.revision;
  const auto expected =
      terms.transaction.expected_revisions.try_emplace(entry.key, entry.revision).first;
  if (expected->second != entry.revision)
    return absl::AbortedError("someone else has just claimed the shard");
  RETURN_IF_ERROR(claim->Write(std::move(contents), std::move(terms.transaction)));
  return claim;
}

absl::Status ShardClaim::Write(Contents contents, Catalog::Transaction transaction) {
  stored::ShardRecord record;
  record.set_epoch(epoch_);
  record.set_snapshot(contents.snapshot);
  record.set_owner(contents.owner.name);
  record.set_session(contents.owner.session);
  for (const auto& [ids, registration] : contents.drives)
    record.add_journal()->mutable_ids()->Assign(ids.begin(), ids.end());
  transaction.expected_revisions[key_] = revision_;
  transaction.puts[key_] = record.SerializeAsString();
  in_doubt_ = true;
  ASSIGN_OR_RETURN(const uint64_t revision, catalog_.Commit(transaction));
  EMBANK_INVARIANT(revision > revision_, key_, " went from revision ", revision_, " to ", revision);
  revision_ = revision;
  in_doubt_ = false;
  contents_ = std::move(contents);
  return absl::OkStatus();
}

absl::Status ShardClaim::Rewrite(const Contents& contents) {
  const bool doubted = in_doubt_;
  absl::Status written = Write(contents, {});
  if (!absl::IsAborted(written) || !doubted) return written;
  // The conflicting write may be one of this claim's own that reported a failure.
  ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog_.Get(key_));
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
  if (record.epoch() != epoch_ || record.session() != contents_.owner.session) return written;
  revision_ = entry.revision;
  return Write(contents, {});
}

absl::Status ShardClaim::RegisterDrives(std::vector<uint64_t> drives) {
  std::ranges::sort(drives);
  const MutexLock lock(&mu_);
  Contents next = contents_;
  next.drives[std::move(drives)] = ++registrations_;
  // After a write that is in doubt, the catalog may lack groups that contents_ still lists.
  if (in_doubt_ || next.drives.size() > contents_.drives.size()) return Rewrite(next);
  contents_ = std::move(next);
  return absl::OkStatus();
}

uint64_t ShardClaim::registrations() const {
  const MutexLock lock(&mu_);
  return registrations_;
}

absl::Status ShardClaim::CommitSnapshot(const std::string& snapshot, uint64_t registration) {
  const MutexLock lock(&mu_);
  Contents next = contents_;
  next.snapshot = snapshot;
  std::erase_if(next.drives, [&](const auto& item) { return item.second < registration; });
  return Rewrite(next);
}

absl::Status ShardClaim::HandTo(const OwnerId& successor) {
  const MutexLock lock(&mu_);
  Contents next = contents_;
  next.owner = successor;
  return Rewrite(next);
}

}  // namespace embank
