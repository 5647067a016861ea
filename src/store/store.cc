#include "src/store/store.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/maintenance/garbage.h"
#include "src/store/single_server.h"
#include "src/table/limits.h"
#include "storage/base/executor.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/drive/folder_drive.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestClosing = absl::Minutes(1);
constexpr uint32_t kDefaultShards = 8;
constexpr uint32_t kShardsPerServer = 4;

absl::StatusOr<std::string> CheckName(const std::string& name) {
  RETURN_IF_ERROR(CheckPathName("namespace", NamespaceOrDefault(name), kMaxNamespaceNameBytes));
  return NamespaceOrDefault(name);
}

absl::Status CheckGeneration(const Namespace& space, uint64_t callers) {
  if (callers == 0 || callers >= space.generation()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "namespace '%s' was restored from a checkpoint since this client connected; connect again, "
      "and resume from that checkpoint",
      space.name()));
}

// Appends to a DataLoss the drives that may have caused it: those that are out of use or need
// healing.
absl::Status NameSuspects(const absl::Status& outcome, Storage& storage) {
  if (!absl::IsDataLoss(outcome) || !storage.drives().policy().leaves_drives_out) return outcome;
  std::string message(outcome.message());
  for (size_t index = 0; const DriveReport& drive : storage.drives().reports()) {
    const std::string why = drive.in_use() ? storage.monitor().HealingReasonOf(index)
                                           : std::string(drive.problem.message());
    if (!why.empty()) absl::StrAppend(&message, "\n  drive ", drive.path, ": ", why);
    ++index;
  }
  return absl::DataLossError(message);
}

void LogLeftovers(const absl::Status& removal) {
  if (!removal.ok()) LogWarning(absl::StrCat("unused files stay for now: ", removal.message()));
}

}  // namespace

absl::Status CheckPathName(absl::string_view kind, const std::string& name, size_t most_bytes) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (!name.empty() && name.size() <= most_bytes && std::ranges::all_of(name, allowed) &&
      name[0] != '-' && name[0] != '.') {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' cannot name a %s; use 1 to %d ASCII letters, digits, '_', '-' and '.', not starting "
      "with the last two",
      absl::CHexEscape(name.substr(0, 2 * most_bytes)), kind, most_bytes));
}

Store::Store(Storage& storage, StoreOptions options, Cluster& cluster)
    : storage_(storage),
      options_(std::move(options)),
      cluster_(cluster),
      catalog_(storage.catalog()),
      work_(options_.work_disk ? options_.work_disk : NewFolderDrive(options_.work_folder)),
      cache_(options_.memory.row_cache_bytes),
      blocks_(options_.memory.block_cache_bytes),
      journals_(storage.drives(), catalog_, options_.sync,
                [&cluster] { return cluster.session(); }) {}

Store::~Store() {
  StopThreads();
  AwaitClosedShards();
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Storage& storage, StoreOptions options) {
  ASSIGN_OR_RETURN(std::unique_ptr<Cluster> alone, OpenSingleServer(storage.catalog()));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Open(storage, std::move(options), *alone));
  store->single_server_ = std::move(alone);
  return store;
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Storage& storage, StoreOptions options,
                                                   Cluster& cluster) {
  std::unique_ptr<Store> store(new Store(storage, std::move(options), cluster));
  RETURN_IF_ERROR(NameSuspects(store->Recover(), storage));
  return store;
}

absl::Status Store::Recover() {
  RETURN_IF_ERROR(MakeLocalFolder(options_.work_folder));
  const std::string staging = absl::StrCat(options_.work_folder, "/", layout::kStagingFolder);
  LogLeftovers(RemoveLocal(staging));
  if (!cluster_.assigns_shards()) RETURN_IF_ERROR(OpenAllNamespaces());
  healer_ = std::make_unique<Healer>(
      storage_, options_.healer, staging,
      Healer::Hooks{.namespaces = [this] { return namespaces(); },
                    .rewrite = [this] { return RewriteOnCurrentDrives(); },
                    .rebuild_working_copies = [this] { FinishRebuilding(); }});
  maintenance_ = std::make_unique<Maintenance>(
      cache_,
      Maintenance::Hooks{.shards = [this] { return shards(); },
                         .sync_journal = [this] { SyncJournal(); },
                         .trim_journals = [this] { TrimJournals(); },
                         .disk_low = [this] { return MeasureSpace(); },
                         .rebuild_working_copies = [this] { return RebuildWorkingCopies(); },
                         .resolve_updates = [this] { return ResolveOverdueUpdates(); },
                         .drop_idle_drafts = [this] { DropIdleDrafts(); }});
  return absl::OkStatus();
}

void Store::SyncJournal() {
  const std::shared_ptr<ServerJournal> journal = journals_.current();
  // A failure shows in the shards' reports.
  if (journal && journal->Sync().ok()) journal->NoteSyncedPosition();
}

void Store::TrimJournals() {
  const auto is_loaded = [&](const std::string& key) {
    return std::ranges::any_of(namespaces(), [&](const auto& space) {
      return key.starts_with(layout::GenerationKeys(space->record()));
    });
  };
  // The next round tries again.
  if (const std::shared_ptr<ServerJournal> journal = journals_.current())
    journal->ReleaseClosedStreams(is_loaded).IgnoreError();
  journal_collector_.CollectIfDue();
}

std::vector<absl::StatusOr<std::shared_ptr<Shard>>> Store::OpenShards(
    std::span<const WantedShard> wanted) {
  auto shards = embank::OpenShards(context().shards, wanted);
  journal_collector_.Hasten();
  return shards;
}

absl::Status Store::ResolveOverdueUpdates() const {
  for (const auto& shard : shards()) shard->CatchUp();
  absl::Status outcome;
  for (const auto& space : namespaces()) outcome.Update(space->ResolveOverdueUpdates());
  return outcome;
}

void Store::DropIdleDrafts() const {
  // The next round tries again.
  for (const auto& space : namespaces()) space->DropIdleDrafts().IgnoreError();
}

absl::Status Store::OpenAllNamespaces() {
  RETURN_IF_ERROR(storage_.damage().Load(catalog_));
  LogLeftovers(RemoveDroppedNamespaces(storage_, cluster_));
  ASSIGN_OR_RETURN(const auto entries, catalog_.List(layout::kNamespaceKeys));
  RETURN_IF_ERROR(OpenNamespaces(entries));
  for (const auto& space : namespaces()) CollectGarbage(*space);
  RemoveObsoleteWorkingCopies();
  return absl::OkStatus();
}

absl::Status Store::RewriteOnCurrentDrives() {
  if (storage_.drives().policy().holds_catalog) RETURN_IF_ERROR(catalog_.Commit({}).status());
  absl::Status rewritten;
  for (const auto& shard : shards()) {
    rewritten.Update(Annotate(shard->Snapshot(), "shard " + shard->name()));
  }
  // This does not wait for the lock, which a restore may hold for long. The next drop or start
  // removes the same files.
  if (cluster_.AwaitClosedShards(absl::ZeroDuration()).ok() && edit_mu_.TryLock()) {
    LogLeftovers(RemoveDroppedNamespaces(storage_, cluster_));
    edit_mu_.Unlock();
  }
  return rewritten;
}

bool Store::RemoveObsoleteWorkingCopies() {
  if (is_closing_shards() || !edit_mu_.TryLock()) return false;
  LogLeftovers(RemoveOtherWorkingCopies([this] { return namespaces(); }, options_.work_folder));
  edit_mu_.Unlock();
  return true;
}

void Store::RemoveLeftovers() {
  if (const absl::Status closed = cluster_.AwaitClosedShards(kLongestClosing); !closed.ok())
    return LogLeftovers(closed);
  LogLeftovers(RemoveDroppedNamespaces(storage_, cluster_));
  LogLeftovers(RemoveOtherWorkingCopies([this] { return namespaces(); }, options_.work_folder));
}

bool Store::is_closing_shards() const {
  const ReaderMutexLock lock(&mu_);
  return closing_namespaces_ > 0;
}

void Store::AwaitClosedShards() const {
  const auto closed = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return closing_namespaces_ == 0; };
  const MutexLock lock(&mu_, absl::Condition(&closed));
}

void Store::CloseInBackground(Namespace& space, const absl::Status& reason) {
  RunInBackground([this, reason, shards = space.StopServing(reason)]() mutable {
    for (const auto& shard : std::exchange(shards, {})) shard->Close(reason);
    const MutexLock lock(&mu_);
    --closing_namespaces_;
  });
}

absl::Status Store::Follow(const std::map<std::string, Catalog::Entry>& entries) {
  storage_.damage().Follow(EntriesUnder(entries, DamageRegistry::kKeys));
  std::map<std::string, std::shared_ptr<Namespace>> spaces;
  for (const Catalog::Entry& entry : EntriesUnder(entries, layout::kNamespaceKeys)) {
    ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
    std::shared_ptr<Namespace>& space = spaces[record.name()] = Loaded(record.name());
    if (space && (space->uid() != record.uid() || space->generation() != record.generation()))
      space = nullptr;
    if (space && space->revision() >= entry.revision) continue;
    ASSIGN_OR_RETURN(Namespace::State state,
                     Namespace::StateOf(entry, EntriesUnder(entries, layout::TableKeys(record)),
                                        space ? space->tables()->all() : TableSet::Entries()));
    if (space) {
      space->Follow(std::move(state));
    } else {
      space = std::make_shared<Namespace>(context(), std::move(state));
    }
  }
  {
    const MutexLock lock(&mu_);
    namespaces_.swap(spaces);
    std::erase_if(spaces, [this](const auto& former) ABSL_SHARED_LOCKS_REQUIRED(mu_) {
      const auto present = namespaces_.find(former.first);
      return present != namespaces_.end() && present->second == former.second;
    });
    closing_namespaces_ += static_cast<int>(spaces.size());
  }
  for (const auto& [name, former] : spaces) {
    CloseInBackground(*former,
                      absl::UnavailableError(absl::StrFormat(
                          "namespace '%s' has just been restored or dropped; try again", name)));
    healer_->NoteRemoval();
  }
  return absl::OkStatus();
}

void Store::StopThreads() {
  // Maintenance goes first, because stopping it cancels compactions that the healer may be waiting
  // for.
  maintenance_.reset();
  if (healer_) healer_->Stop();
}

absl::Status Store::Shutdown() {
  StopThreads();
  const std::vector<std::shared_ptr<Shard>> all = shards();
  // The sync goes first: it is quick, and whoever sent SIGTERM may not wait for the snapshots.
  SyncJournal();
  absl::Status durable;
  for (const auto& shard : all) {
    if (shard->SnapshotUrgency(/*disk_low=*/false) > 0 && shard->Snapshot().ok()) continue;
    durable.Update(Annotate(shard->Sync(), "shard " + shard->name()));
  }
  storage_.damage().Save(catalog_).IgnoreError();
  return durable;
}

NamespaceContext Store::context() {
  return {{storage_.drives(), storage_.files(), catalog_, journals_, storage_.damage(),
           rebuilt_working_copies_, cache_, blocks_, pause_, options_.policy,
           options_.accept_lost_tail},
          options_.work_folder,
          cluster_};
}

absl::Status Store::OpenNamespaces(const std::vector<Catalog::Entry>& entries) {
  std::vector<std::shared_ptr<Namespace>> spaces;
  for (const Catalog::Entry& entry : entries) {
    ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
    ASSIGN_OR_RETURN(const auto tables, catalog_.List(layout::TableKeys(record)));
    ASSIGN_OR_RETURN(Namespace::State state, Namespace::StateOf(entry, tables));
    spaces.push_back(std::make_shared<Namespace>(context(), std::move(state)));
  }
  RETURN_IF_ERROR(OpenAllShards(context().shards, spaces));
  const MutexLock lock(&mu_);
  for (const auto& space : spaces) namespaces_[space->name()] = space;
  return absl::OkStatus();
}

std::shared_ptr<Namespace> Store::Loaded(const std::string& name) const {
  const ReaderMutexLock lock(&mu_);
  const auto found = namespaces_.find(name);
  return found == namespaces_.end() ? nullptr : found->second;
}

absl::StatusOr<std::shared_ptr<Namespace>> Store::Find(const std::string& name,
                                                       uint64_t generation) const {
  ASSIGN_OR_RETURN(const std::string checked, CheckName(name));
  RETURN_IF_ERROR(cluster_.CheckLease());
  std::shared_ptr<Namespace> found = Loaded(checked);
  if (found) RETURN_IF_ERROR(CheckGeneration(*found, generation));
  return found;
}

absl::Status Store::CheckNamespaceCount(const std::string& added) const {
  if (namespaces().size() < kMaxNamespaces) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot create namespace '%s': the server has %d, which is the limit; drop one", added,
      kMaxNamespaces));
}

absl::StatusOr<std::shared_ptr<Namespace>> Store::FindOrCreate(const std::string& name) {
  if (auto found = Loaded(name)) return found;
  const MutexLock lock(&edit_mu_);
  if (auto found = Loaded(name)) return found;
  RETURN_IF_ERROR(CheckNamespaceCount(name));
  const Healer::UnlistedWrites unlisted(*healer_);
  // The entry exists already if an earlier attempt could neither open the shards nor undo it.
  ASSIGN_OR_RETURN(Catalog::Entry entry, catalog_.Get(layout::NamespaceKey(name)));
  if (entry.revision == 0) {
    stored::NamespaceRecord record;
    record.set_name(name);
    record.set_uid(NewUid());
    record.set_generation(1);
    record.set_last_generation(1);

    record.set_shards(options_.shards.value_or(
        std::clamp(kShardsPerServer * cluster_.servers(), kDefaultShards, kMaxShards)));
    entry.value = record.SerializeAsString();
    const absl::StatusOr<uint64_t> revision =
        catalog_.Commit({.expected_revisions = {{entry.key, 0}},
                         .puts = {{entry.key, entry.value}, {layout::kEditKey, ""}}});
    // Aborted means that another server has just created the namespace, which is as good.
    if (!absl::IsAborted(revision.status())) RETURN_IF_ERROR(revision.status());
    entry.revision = revision.value_or(0);
  }
  if (cluster_.assigns_shards()) {
    RETURN_IF_ERROR(cluster_.Refresh());
    if (auto found = Loaded(name)) return found;
    return absl::UnavailableError(
        absl::StrFormat("namespace '%s' has just been dropped; try again", name));
  }
  absl::Status opened = OpenNamespaces({entry});
  if (opened.ok()) return Loaded(name);
  // The new namespace is removed again. It has no table yet, and it would make every start of the
  // server fail for as long as its shards cannot be opened.
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
  if (catalog_.Commit(Namespace::Removal(record, entry.revision)).ok()) RemoveLeftovers();
  return opened;
}

absl::StatusOr<v1::TableInfo> Store::CreateTable(const std::string& name,
                                                 const v1::TableDefinition& definition,
                                                 uint64_t generation,
                                                 const TableCreation& creation) {
  ASSIGN_OR_RETURN(const std::string checked, CheckName(name));
  // A definition that will be refused must not leave a new namespace behind.
  v1::TableDefinition completed = definition;
  RETURN_IF_ERROR(Table::Make(0, completed).status());
  ASSIGN_OR_RETURN(const auto space, FindOrCreate(checked));
  RETURN_IF_ERROR(CheckGeneration(*space, generation));
  return space->CreateTable(definition, creation);
}

void Store::CollectGarbage(Namespace& space) {
  const absl::Status closed = cluster_.AwaitClosedShards(kLongestClosing);
  LogLeftovers(closed.ok() ? RemoveUnusedFiles(space, storage_) : closed);
  if (healer_) healer_->NoteRemoval();
}

absl::Status Store::DropNamespace(const std::string& name, uint64_t uid) {
  if (name.empty()) return absl::InvalidArgumentError("name the namespace to drop");
  const MutexLock edit_lock(&edit_mu_);
  ASSIGN_OR_RETURN(const std::shared_ptr<Namespace> space, Find(name, 0));
  if (!space || (uid != 0 && uid != space->uid())) {
    return absl::NotFoundError(
        absl::StrFormat("there is no namespace '%s'; see `embank namespace list`", name));
  }
  RETURN_IF_ERROR(space->Drop());
  if (!cluster_.assigns_shards()) {
    const MutexLock lock(&mu_);
    namespaces_.erase(name);
  }
  healer_->NoteRemoval();
  RemoveLeftovers();
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Namespace>> Store::namespaces() const {
  const ReaderMutexLock lock(&mu_);
  std::vector<std::shared_ptr<Namespace>> all;
  all.reserve(namespaces_.size());
  for (const auto& [name, space] : namespaces_) all.push_back(space);
  return all;
}

std::vector<std::shared_ptr<Shard>> Store::shards() const {
  std::vector<std::shared_ptr<Shard>> all;
  for (const auto& space : namespaces()) {
    std::ranges::move(space->local().all(), std::back_inserter(all));
  }
  return all;
}

absl::StatusOr<v1::Writer> Store::OpenWriter() {
  ASSIGN_OR_RETURN(const uint64_t number, cluster_.NewWriterNumber());
  v1::Writer writer;
  writer.set_store(id());
  writer.set_number(number);
  return writer;
}

absl::StatusOr<std::optional<RequestId>> Store::CheckWriter(const v1::Writer& writer) const {
  if (writer.number() == 0 && writer.store() == 0 && writer.sequence() == 0) return std::nullopt;
  if (writer.number() == 0 || writer.sequence() == 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the writer has number %d and sequence %d; take a writer from OpenWriter, and count its "
        "requests from 1",
        writer.number(), writer.sequence()));
  }
  if (writer.store() != id() || !cluster_.MayHaveIssued(writer.number())) {
    return absl::AbortedError(absl::StrFormat(
        "writer %d was not issued by this store; open a new writer", writer.number()));
  }
  return RequestId{writer.number(), writer.sequence()};
}

}  // namespace embank
