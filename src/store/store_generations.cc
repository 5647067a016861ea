// The part of Store that replaces a namespace with a new generation.

#include <algorithm>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/maintenance/garbage.h"
#include "src/store/store.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// Raises the tables' changes_from above all steps that a reader may have seen in `previous`, unless
// the restore takes nothing back. It must work when shards are lost, and then goes by the others.
void NoteAbandonedChanges(const Namespace& previous, Owner::FactsByTable restored,
                          std::vector<stored::TableRecord>& tables) {
  absl::StatusOr<Owner::FactsByTable> all = previous.Facts(previous.all_shards());
  const bool is_complete = all.ok();
  if (!is_complete) {
    std::vector<Owner::FactsByTable> each(previous.shard_count());
    ParallelFor(each.size(), [&](size_t index) {
      each[index] = previous.Facts(previous.all_shards().subspan(index, 1)).value_or(each[index]);
      return absl::OkStatus();
    }).IgnoreError();
    all.emplace();
    for (const auto& [number, facts] : std::views::join(each)) (*all)[number].Add(facts);
  }
  const std::shared_ptr<const TableSet> live = previous.tables();
  for (stored::TableRecord& table : tables) {
    std::shared_ptr<const TableEntry> entry = live->WithUid(table.uid());
    if (!entry) entry = live->Named(table.definition().name());
    if (!entry) continue;
    const TableFacts& facts = (*all)[entry->record.number()];
    const bool is_same_line = LineOf(entry->record) == table.parent_line() ||
                              (entry->record.parent_line() == table.parent_line() &&
                               facts.version == facts.restored_version);
    const bool is_same = is_complete && is_same_line && table.parent_line() != 0 &&
                         facts.version == restored[table.number()].version;
    table.set_changes_from(std::max(
        {table.changes_from(), entry->record.changes_from(), is_same ? 0 : facts.next_step() + 1}));
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<Namespace>> Store::Replace(stored::NamespaceRecord next,
                                                          std::vector<stored::TableRecord> tables,
                                                          Seeder seed) {
  const MutexLock edit_lock(&edit_mu_);
  const Healer::UnlistedWrites unlisted(*healer_);
  const std::shared_ptr<Namespace> previous = Loaded(next.name());
  if (!previous) {
    RETURN_IF_ERROR(CheckNamespaceCount(next.name()));
    // A new namespace starts again at generation 1, so the generation cannot keep out the clients
    // of an earlier namespace with the same name. New table uids do.
    for (stored::TableRecord& table : tables) table.set_uid(NewUid());
  }
  ASSIGN_OR_RETURN(const Catalog::Entry building, BeginGeneration(previous.get(), next));
  next.set_last_generation(next.generation());
  next.mutable_restores(0)->set_generation(next.generation());
  absl::StatusOr<std::shared_ptr<Namespace>> built =
      BuildGeneration(previous.get(), building, next, std::move(tables), seed);
  if (const std::shared_ptr<Namespace> current = Loaded(next.name());
      current && (previous || built.ok()))
    CollectGarbage(*current);
  RemoveLeftovers();
  if (absl::IsAborted(built.status())) return absl::UnavailableError(built.status().message());
  return built;
}

absl::StatusOr<Catalog::Entry> Store::BeginGeneration(Namespace* previous,
                                                      stored::NamespaceRecord& next) {
  Catalog::Entry building;
  if (previous == nullptr) {
    next.set_uid(NewUid());
    next.set_generation(1);
    // The new namespace is marked as dropped until it is installed, so that its files are removed
    // after a crash.
    building = {layout::DroppedKey(next.uid()), absl::StrCat(cluster_.session())};
    ASSIGN_OR_RETURN(building.revision,
                     catalog_.Commit({.puts = {{building.key, building.value}}}));
    return building;
  }
  next.set_uid(previous->uid());
  building.key = layout::BuildingKey(next.uid());
  ASSIGN_OR_RETURN(building.revision, previous->Edit([&](Namespace::Draft& draft) {
    next.set_generation(std::max(draft.record.last_generation(), draft.record.generation()) + 1);
    draft.record.set_last_generation(next.generation());
    draft.transaction.puts[building.key] = layout::GenerationKeys(next);
    return AbandonRestore(catalog_, draft);
  }));
  return building;
}

absl::StatusOr<std::shared_ptr<Namespace>> Store::BuildGeneration(
    Namespace* previous, const Catalog::Entry& building, const stored::NamespaceRecord& next,
    std::vector<stored::TableRecord> tables, Seeder seed) {
  ASSIGN_OR_RETURN(TableSet::Entries entries, TableEntry::MakeAll(tables));
  Namespace::State state{next, 0, std::make_shared<const TableSet>(next.name(), entries)};
  std::vector<ShardAddress> addresses(next.shards());
  for (uint32_t index = 0; index < next.shards(); ++index)
    addresses[index] = layout::AddressOf(next, index, options_.work_folder);
  ASSIGN_OR_RETURN(Seeded seeded, seed(context().shards, next, addresses));
  const std::map<std::string, uint64_t> is_building = {{building.key, building.revision}};
  // It comes before the shards are opened, which would remove their first snapshots.
  if (const auto& checkpoint = seeded.checkpoint) {
    const std::string key = layout::CheckpointKeys(next.uid()) + checkpoint->info().name();
    RETURN_IF_ERROR(catalog_
                        .Commit({.expected_revisions = is_building,
                                 .puts = {{key, checkpoint->SerializeAsString()}}})
                        .status());
  }
  // The servers of a cluster open their shards once they see the generation.
  auto space = std::make_shared<Namespace>(context(), state);
  if (!cluster_.assigns_shards()) RETURN_IF_ERROR(OpenAllShards(context().shards, {&space, 1}));
  absl::Cleanup retire = [&] { space->Retire(absl::UnavailableError("the restore has failed")); };
  if (previous != nullptr) NoteAbandonedChanges(*previous, std::move(seeded.facts), tables);
  ASSIGN_OR_RETURN(entries, TableEntry::MakeAll(tables));
  for (size_t first = 0; first < entries.size(); first += Catalog::kMostKeys) {
    Catalog::Transaction some{.expected_revisions = is_building};
    for (size_t i = first; i < std::min(entries.size(), first + Catalog::kMostKeys); ++i) {
      some.puts[layout::TableKey(next, entries[i]->record.number())] =
          entries[i]->record.SerializeAsString();
    }
    RETURN_IF_ERROR(catalog_.Commit(some).status());
  }

  Catalog::Transaction install{.expected_revisions = is_building, .erased_keys = {building.key}};
  absl::StatusOr<uint64_t> revision;
  if (previous != nullptr) {
    install.erased_prefixes = {layout::GenerationKeys(previous->record())};
    revision = previous->Edit([&](Namespace::Draft& draft) {
      state.record.set_last_table_number(
          std::max(next.last_table_number(), draft.record.last_table_number()));
      state.record.set_last_sequence(std::max(next.last_sequence(), draft.record.last_sequence()));
      state.record.set_replacements(draft.record.replacements() + 1);
      // Calls on the old generation get this error. Their retries reach the new generation, which
      // accepts or refuses them by the generation that they carry.
      draft = {state.record,
               {},
               install,
               absl::UnavailableError(
                   absl::StrFormat("namespace '%s' is being restored; try again", next.name()))};
      return absl::OkStatus();
    });
  } else {
    install.expected_revisions[layout::NamespaceKey(next.name())] = 0;
    install.puts = {{layout::NamespaceKey(next.name()), next.SerializeAsString()},
                    {layout::kEditKey, ""}};
    revision = catalog_.Commit(install);
  }
  ASSIGN_OR_RETURN(state.revision, std::move(revision));
  std::move(retire).Cancel();
  state.tables = std::make_shared<const TableSet>(next.name(), std::move(entries),
                                                  state.record.replacements());
  space->Follow(std::move(state));
  RETURN_IF_ERROR(cluster_.Announce());
  if (cluster_.assigns_shards()) return space;
  const MutexLock lock(&mu_);
  return namespaces_[next.name()] = space;
}

}  // namespace embank
