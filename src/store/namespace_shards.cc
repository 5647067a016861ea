// The part of Namespace that deals with its shards, wherever they are.

#include <algorithm>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// How long a call waits for a shard that is moving. A handover takes less, so clients need not get
// an error and back off.
constexpr absl::Duration kLongestWait = absl::Seconds(1);
constexpr absl::Duration kWaitStep = absl::Milliseconds(5);
// A checkpoint waits for snapshots in progress again if that has taken long, since further ones may
// have begun on the other servers.
constexpr absl::Duration kShortSnapshotWait = absl::Seconds(1);
constexpr int kMostSnapshotWaits = 8;

}  // namespace

absl::StatusOr<Shard::Opening> Namespace::Claim(uint32_t index, const ClaimTerms& terms) const {
  ShardAddress address = layout::AddressOf(fixed_, index, context_.work_root);
  const auto claim = ShardClaim::Take(context_.shards.catalog, address.catalog_key, terms);
  const auto saved = claim.ok() ? checkpoints() : claim.status();
  RETURN_IF_ERROR(Annotate(saved.status(), "cannot open shard " + address.name));
  return Shard::Opening{std::move(address),
                        *claim,
                        {[this](uint32_t table) { return IsDropped(table); },
                         layout::ManifestsIn(*saved, generation(), index)}};
}

void Namespace::ForgetDroppedTables() const {
  for (const auto& shard : local_.all()) {
    for (const auto& [table, facts] :
         shard->tables().value_or(std::vector<RowStore::TableState>())) {
      if (IsDropped(table->number())) shard->DropTable(table->number());
    }
  }
}

absl::Status Namespace::PinCheckpoints() const {
  // The pin revision is read before the checkpoints. A checkpoint that began at a lower revision is
  // then either in the list or can no longer commit, so its snapshots are not removed by mistake.
  const std::vector<uint32_t> indexes = local_.indexes();
  std::vector<std::shared_ptr<Shard>> shards(indexes.size());
  std::ranges::transform(indexes, shards.begin(), [&](uint32_t index) { return local_.at(index); });
  ASSIGN_OR_RETURN(const Catalog::Entry pin_revision,
                   context_.shards.catalog.Get(layout::PinKey(uid())));
  ASSIGN_OR_RETURN(const auto saved, checkpoints());
  absl::Status outcome;
  for (size_t i = 0; i < indexes.size(); ++i) {
    if (shards[i])
      outcome.Update(shards[i]->Pin(layout::ManifestsIn(saved, generation(), indexes[i]),
                                    pin_revision.revision));
  }
  return outcome;
}

absl::StatusOr<bool> Namespace::VisitOwners(Owner::Shards shards, Visitor visit) const {
  std::vector<uint32_t> here;
  absl::StatusOr<std::vector<Cluster::Share>> elsewhere = std::vector<Cluster::Share>();
  for (const absl::Time deadline = Now() + kLongestWait; context_.cluster.assigns_shards();
       Sleep(kWaitStep)) {
    RETURN_IF_ERROR(context_.cluster.CheckLease());
    RETURN_IF_ERROR(tables()->gone());
    std::vector<uint32_t> away;
    here.clear();
    for (const uint32_t shard : shards) (local_.at(shard) ? here : away).push_back(shard);
    elsewhere = context_.cluster.Locate(fixed_, away);
    if (elsewhere.ok()) break;
    if (Now() < deadline) continue;
    for (const uint32_t shard : away) RETURN_IF_ERROR(local_.absence(shard));
    return elsewhere.status();
  }
  if (elsewhere->empty()) {
    RETURN_IF_ERROR(visit(local_, shards));
    return false;
  }
  // This server's own shards are part 0, which stays on this thread.
  const size_t own = here.empty() ? 0 : 1;
  RETURN_IF_ERROR(ParallelFor(own + elsewhere->size(), [&](size_t part) {
    if (part < own) return visit(local_, here);
    const Cluster::Share& share = (*elsewhere)[part - own];
    return visit(*share.owner, share.shards);
  }));
  return true;
}

absl::StatusOr<Owner::FactsByTable> Namespace::Facts(Owner::Shards shards) const {
  Mutex mu;
  Owner::FactsByTable all;
  RETURN_IF_ERROR(VisitOwners(shards, [&](Owner& owner, Owner::Shards own) {
                    ASSIGN_OR_RETURN(const Owner::FactsByTable some, owner.Facts(own));
                    const MutexLock lock(&mu);
                    for (const auto& [number, facts] : some) all[number].Add(facts);
                    return absl::OkStatus();
                  }).status());
  return all;
}

absl::StatusOr<TableFacts> Namespace::FactsOf(const Table& table) const {
  ASSIGN_OR_RETURN(Owner::FactsByTable all, Facts(all_shards_));
  return all[table.number()];
}

absl::StatusOr<Owner::FactsByTable> Namespace::ReportFacts(const TableSet::Entries& tables) const {
  ASSIGN_OR_RETURN(Owner::FactsByTable all, Facts(all_shards_));
  std::map<uint32_t, int64_t> steps;
  for (const auto& entry : tables) {
    const uint32_t number = entry->table->number();
    // The shards of a table that has just been replaced say that it is empty.
    if (IsDropped(number)) {
      return absl::UnavailableError(TableLabel(entry->table->name()) +
                                    " has just been replaced or dropped; try again");
    }
    if (const std::optional<int64_t> step = all[number].step) steps[number] = *step;
  }
  if (steps.empty()) return all;
  RETURN_IF_ERROR(VisitOwners(all_shards_, [&](Owner& owner, Owner::Shards /*own*/) {
                    return owner.NoteSteps(steps);
                  }).status());
  return all;
}

absl::Status Namespace::HoldAllShards(std::vector<uint64_t>& tickets) const {
  return VisitOwners(all_shards_,
                     [&](Owner& owner, Owner::Shards own) {
                       ASSIGN_OR_RETURN(const uint64_t ticket, owner.Hold(own));
                       for (const uint32_t shard : own) tickets[shard] = ticket;
                       return absl::OkStatus();
                     })
      .status();
}

void Namespace::ReleaseShards(const std::vector<uint64_t>& tickets) const {
  std::vector<uint32_t> held;
  std::ranges::copy_if(all_shards_, std::back_inserter(held),
                       [&](uint32_t shard) { return tickets[shard] != 0; });
  if (held.empty()) return;
  // A hold that this does not reach ends by itself.
  VisitOwners(held, [&](Owner& owner, Owner::Shards own) {
    return owner.Release(tickets[own.front()]);
  }).IgnoreError();
}

absl::StatusOr<stored::CheckpointRecord> Namespace::Capture(
    uint64_t pin_revision, absl::FunctionRef<void()> cut,
    absl::FunctionRef<void()> stored) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // Updates go on during this wait, which they would not during the hold.
  for (int pass = 0; pass < kMostSnapshotWaits; ++pass) {
    const absl::Time start = Now();
    RETURN_IF_ERROR(VisitOwners(all_shards_, std::mem_fn(&Owner::AwaitSnapshots)).status());
    if (Now() - start < kShortSnapshotWait) break;
  }
  // The tables and their lists of partial loads must not change until all shards are cut. A single
  // server blocks edits meanwhile. A cluster checks afterwards that there were none.
  std::optional<MutexLock> no_edits;
  if (!context_.cluster.assigns_shards()) no_edits.emplace(&edit_mu_);
  const State before = state();
  std::vector<uint64_t> tickets(shard_count());
  absl::Cleanup release = [&] { ReleaseShards(tickets); };
  RETURN_IF_ERROR(HoldAllShards(tickets));
  stored::CheckpointRecord checkpoint;
  v1::CheckpointInfo& info = *checkpoint.mutable_info();
  std::vector<Shard::Pinned> snapshots(shard_count());
  Mutex mu;
  size_t uncut = shard_count();
  absl::Status undisturbed;
  int unreported = 0;  // Shards that were stored before the last was cut.
  const auto finish_cut = [&] {
    info.set_time_micros(absl::ToUnixMicros(Now()));
    // This reads the key directly, because Cluster::Refresh might have to close the shards that are
    // being cut.
    const absl::StatusOr<Catalog::Entry> entry =
        context_.shards.catalog.Get(layout::NamespaceKey(name()));
    undisturbed = entry.status();
    if (entry.ok() && entry->revision != before.revision) {
      undisturbed =
          absl::UnavailableError("the tables were changed during the checkpoint's cut; try again");
    }
    no_edits.reset();
    if (undisturbed.ok()) cut();
  };
  RETURN_IF_ERROR(VisitOwners(all_shards_, [&](Owner& owner, Owner::Shards own) {
                    const auto note = [&](size_t newly_cut, int newly_stored) {
                      const MutexLock lock(&mu);
                      uncut -= newly_cut;
                      if (newly_cut > 0 && uncut == 0) finish_cut();
                      for (unreported += newly_stored;
                           uncut == 0 && undisturbed.ok() && unreported > 0; --unreported)
                        stored();
                    };
                    ASSIGN_OR_RETURN(const auto pinned,
                                     owner.Capture(
                                         own, tickets[own.front()], pin_revision,
                                         [&] { note(own.size(), 0); }, [&] { note(0, 1); }));
                    for (size_t i = 0; i < own.size(); ++i) snapshots[own[i]] = pinned[i];
                    return absl::OkStatus();
                  }).status());
  std::move(release).Cancel();
  RETURN_IF_ERROR(undisturbed);

  for (const auto& entry : before.tables->all()) {
    if (!entry->record.is_draft()) *checkpoint.add_tables() = entry->record;
  }
  for (const auto& entry : before.tables->entries()) info.add_tables(entry->table->name());
  checkpoint.set_line(layout::LineOfGeneration(uid(), generation()));
  *checkpoint.mutable_ancestry() = fixed_.ancestry();
  checkpoint.set_last_table_number(before.record.last_table_number());
  checkpoint.set_generation(generation());
  info.set_shards(static_cast<int>(shard_count()));
  for (const Shard::Pinned& snapshot : snapshots) {
    checkpoint.add_manifests(snapshot.manifest);
    info.set_rows(info.rows() + snapshot.rows);
    info.set_bytes(info.bytes() + snapshot.bytes);
  }
  return checkpoint;
}

}  // namespace embank
