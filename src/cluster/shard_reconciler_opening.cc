// The part of ShardReconciler that opens and closes shards on this server.

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/cluster/rediscovery.h"
#include "src/cluster/shard_reconciler.h"
#include "src/store/layout.h"
#include "storage/base/invariant.h"
#include "storage/base/log.h"
#include "storage/drive/local_file.h"

namespace embank {

std::vector<absl::Status> ShardReconciler::Open(const std::vector<ShardState>& states) {
  const absl::Time start = Now();
  std::optional<Healer::UnlistedWrites> unlisted(std::in_place, store_.healer());
  std::vector<WantedShard> wanted;
  for (const ShardState& now : states) {
    const std::string namespace_key = layout::NamespaceKey(now.space->name());
    Catalog::Transaction transaction{
        .expected_revisions = {{AddressOf(now).catalog_key, now.entry.revision},
                               {namespace_key, now.view->image->At(namespace_key).revision}},
        .erased_keys = {layout::FetchKey(now.space->record(), now.index)},
        .puts = {{layout::PinKey(now.space->uid()), ""}}};
    wanted.push_back(
        {now.space.get(), now.index, {now.self, std::move(transaction)}, &EarlyReplayOf(now)});
  }
  const auto shards = store_.OpenShards(wanted);
  std::vector<absl::Status> outcomes;
  outcomes.reserve(states.size());
  for (size_t i = 0; i < states.size(); ++i)
    outcomes.push_back(Install(states[i], shards[i], start));
  unlisted.reset();
  // The shards serve only once they know the outcome of their last updates. What fails here is
  // tried again in the background.
  std::set<uint64_t> resolved;
  for (size_t i = 0; i < states.size(); ++i) {
    if (outcomes[i].ok() && resolved.insert(states[i].space->uid()).second)
      states[i].space->ResolveOverdueUpdates().IgnoreError();
  }
  // If this fails, the shard's next snapshot becomes urgent and removes the files.
  for (size_t i = 0; i < states.size(); ++i) {
    if (shards[i].ok() && states[i].space->local().at(states[i].index) == *shards[i])
      (*shards[i])->RemoveObsoleteFiles().IgnoreError();
  }
  return outcomes;
}

absl::Status ShardReconciler::Install(const ShardState& now,
                                      const absl::StatusOr<std::shared_ptr<Shard>>& shard,
                                      absl::Time start) {
  const ShardAddress address = AddressOf(now);
  if (absl::IsAborted(shard.status())) return shard.status();
  if (absl::IsDataLoss(shard.status())) {
    // A later owner, a restore or a drop may have removed the files.
    ASSIGN_OR_RETURN(const Catalog::Entry entry,
                     store_.storage().catalog().Get(address.catalog_key));
    ASSIGN_OR_RETURN(const auto present, ParseEntry<stored::ShardRecord>(entry));
    if (present.epoch() != now.entry.record.epoch() + 1) return absl::CancelledError("");
    now.space->local().Take(now.index, shard.status());
    return shard.status();
  }
  if (!shard.ok()) {
    now.space->local().Take(now.index, absl::UnavailableError(absl::StrCat(shard.status().message(),
                                                                           view_()->NameDown())));
    return absl::UnavailableError(shard.status().message());
  }
  EMBANK_INVARIANT((*shard)->claim().epoch() > now.entry.record.epoch(), "shard ", address.name,
                   " was opened with epoch ", (*shard)->claim().epoch(), " after ",
                   now.entry.record.epoch());
  store_.healer().NoteArrival();
  {
    const MutexLock lock(&mu_);
    if (session_.id() != now.self.session || !now.space->local().Put(now.index, *shard)) {
      slots_[address.catalog_key].abandoned = *shard;
      return absl::OkStatus();
    }
    if (!slots_[address.catalog_key].is_behind_other_move) last_turn_ = Now();
  }
  // Notifies the healer again, because a healing that began since the first call has missed the
  // shard.
  store_.healer().NoteArrival();
  ++arrivals_;
  LogInfo(absl::StrFormat("opened shard %s with epoch %d in %d ms", address.name,
                          (*shard)->claim().epoch(), absl::ToInt64Milliseconds(Now() - start)));
  return absl::OkStatus();
}

absl::Status ShardReconciler::Rediscover(const ShardState& now) {
  const ShardAddress address = AddressOf(now);
  ASSIGN_OR_RETURN(const auto checkpoints, now.space->checkpoints());
  ASSIGN_OR_RETURN(
      const stored::ShardRecord record,
      RediscoverShard(store_.storage(), address,
                      layout::ManifestsIn(checkpoints, now.space->generation(), now.index),
                      now.entry.record, now.view->LeastParity()));
  return store_.storage()
      .catalog()
      .Commit({.expected_revisions = {{address.catalog_key, now.entry.revision}},
               .puts = {{address.catalog_key, record.SerializeAsString()}}})
      .status();
}

absl::Status ShardReconciler::CloseAbandoned(const ShardState& now) {
  std::shared_ptr<Shard> shard;
  {
    const MutexLock lock(&mu_);
    shard.swap(slots_[layout::ShardKey(now.space->record(), now.index)].abandoned);
  }
  shard->Close(Moving());
  return absl::OkStatus();
}

absl::Status ShardReconciler::RemoveWorkingCopy(const ShardState& now) {
  return RemoveLocal(AddressOf(now).work_folder);
}

}  // namespace embank
