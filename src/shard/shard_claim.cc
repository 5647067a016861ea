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
  claim->session_ = terms.owner.session;
  Contents contents{.owner = std::move(terms.owner)};
  if (!terms.afresh) {
    claim->found_snapshot_ = contents.snapshot = record.snapshot();
    contents.spans = SpansOf(record);
    for (const auto& group : record.journal())
      contents.drives.emplace_back(group.ids().begin(), group.ids().end());
    claim->found_drives_ = contents.drives;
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

void ShardClaim::Stage(const Contents& contents, Catalog::Transaction& transaction) {
  stored::ShardRecord record;
  record.set_epoch(epoch_);
  record.set_snapshot(contents.snapshot);
  record.set_owner(contents.owner.name);
  record.set_session(contents.owner.session);
  SetSpans(record, contents.spans);
  for (const auto& ids : contents.drives)
    record.add_journal()->mutable_ids()->Assign(ids.begin(), ids.end());
  transaction.expected_revisions[key_] = revision_;
  transaction.puts[key_] = record.SerializeAsString();
  in_doubt_ = true;
}

void ShardClaim::Adopt(Contents contents, uint64_t revision) {
  EMBANK_INVARIANT(revision > revision_, key_, " went from revision ", revision_, " to ", revision);
  revision_ = revision;
  in_doubt_ = false;
  contents_ = std::move(contents);
}

absl::Status ShardClaim::Write(Contents contents, Catalog::Transaction transaction) {
  Stage(contents, transaction);
  ASSIGN_OR_RETURN(const uint64_t revision, catalog_.Commit(transaction));
  Adopt(std::move(contents), revision);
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

std::vector<JournalSpan> ShardClaim::spans() const {
  const MutexLock lock(&mu_);
  return contents_.spans;
}

absl::Status ShardClaim::Commit(std::span<const Basis> bases) {
  Catalog::Transaction transaction;
  std::vector<Contents> all;
  for (const auto& [claim, snapshot, spans] : bases) {
    const MutexLock lock(&claim->mu_);
    const Contents& next = all.emplace_back(claim->contents_.owner, snapshot, spans);
    if (bases.size() == 1) return claim->Rewrite(next);
    claim->Stage(next, transaction);
  }
  ASSIGN_OR_RETURN(const uint64_t revision, bases.front().claim->catalog_.Commit(transaction));
  for (size_t i = 0; i < bases.size(); ++i) {
    ShardClaim& claim = *bases[i].claim;
    const MutexLock lock(&claim.mu_);
    claim.Adopt(std::move(all[i]), revision);
  }
  return absl::OkStatus();
}

absl::Status ShardClaim::HandTo(const OwnerId& successor, std::vector<JournalSpan> spans) {
  const MutexLock lock(&mu_);
  Contents next = contents_;
  next.owner = successor;
  next.spans = std::move(spans);
  return Rewrite(next);
}

}  // namespace embank
