// The part of Store that replaces a namespace with a new generation.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/maintenance/garbage.h"
#include "src/store/store.h"
#include "storage/base/status.h"

namespace embank {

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
      BuildGeneration(previous.get(), building, next, tables, seed);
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
    const std::vector<stored::TableRecord>& tables, Seeder seed) {
  ASSIGN_OR_RETURN(TableSet::Entries entries, TableEntry::MakeAll(tables));
  Namespace::State state{next, 0, std::make_shared<const TableSet>(next.name(), entries)};
  std::vector<ShardAddress> addresses(next.shards());
  for (uint32_t index = 0; index < next.shards(); ++index)
    addresses[index] = layout::AddressOf(next, index, options_.work_folder);
  RETURN_IF_ERROR(seed(context().shards, addresses));
  for (size_t first = 0; first < entries.size(); first += Catalog::kMostKeys) {
    Catalog::Transaction some{.expected_revisions = {{building.key, building.revision}}};
    for (size_t i = first; i < std::min(entries.size(), first + Catalog::kMostKeys); ++i) {
      some.puts[layout::TableKey(next, entries[i]->record.number())] =
          entries[i]->record.SerializeAsString();
    }
    RETURN_IF_ERROR(catalog_.Commit(some).status());
  }
  // The servers of a cluster open their shards once they see the generation.
  auto space = std::make_shared<Namespace>(context(), state);
  if (!cluster_.assigns_shards()) RETURN_IF_ERROR(OpenAllShards(context().shards, {&space, 1}));

  Catalog::Transaction install{.expected_revisions = {{building.key, building.revision}},
                               .erased_keys = {building.key}};
  absl::StatusOr<uint64_t> revision;
  if (previous != nullptr) {
    install.erased_prefixes = {layout::GenerationKeys(previous->record())};
    revision = previous->Edit([&](Namespace::Draft& draft) {
      state.record.set_last_table_number(
          std::max(next.last_table_number(), draft.record.last_table_number()));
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
  if (!revision.ok()) space->Retire(revision.status());
  ASSIGN_OR_RETURN(state.revision, std::move(revision));
  space->Follow(std::move(state));
  RETURN_IF_ERROR(cluster_.Announce());
  if (cluster_.assigns_shards()) return space;
  const MutexLock lock(&mu_);
  return namespaces_[next.name()] = space;
}

}  // namespace embank
