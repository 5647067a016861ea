#include "src/store/namespace.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// How many times an edit is attempted while it conflicts with the edits of other servers.
constexpr int kEditAttempts = 20;

}  // namespace

uint64_t NewUid() { return std::max<uint64_t>(RandomBits(), 1); }

absl::StatusOr<Namespace::State> Namespace::StateOf(const Catalog::Entry& entry,
                                                    const std::vector<Catalog::Entry>& tables,
                                                    const TableSet::Entries& known) {
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::NamespaceRecord>(entry));
  TableSet::Entries entries;
  auto next = known.begin();
  for (const Catalog::Entry& table : tables) {
    // Both lists are in order of number.
    if (next != known.end() && (*next)->revision == table.revision &&
        table.key == layout::TableKey(record, (*next)->record.number())) {
      entries.push_back(*next++);
      continue;
    }
    ASSIGN_OR_RETURN(auto parsed, ParseEntry<stored::TableRecord>(table));
    while (next != known.end() && (*next)->record.number() <= parsed.number()) ++next;
    ASSIGN_OR_RETURN(entries.emplace_back(), TableEntry::Make(std::move(parsed), table.revision));
  }
  return State{
      record, entry.revision,
      std::make_shared<const TableSet>(record.name(), std::move(entries), record.replacements())};
}

Namespace::Namespace(NamespaceContext context, State state)
    : context_(std::move(context)),
      fixed_(state.record),
      all_shards_(fixed_.shards()),
      local_(fixed_.shards(), [this] { return SettleAllUpdates(); }),
      state_(std::move(state)) {
  std::iota(all_shards_.begin(), all_shards_.end(), 0);
}

Namespace::State Namespace::state() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_;
}

std::shared_ptr<const TableSet> Namespace::tables() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.tables;
}

uint64_t Namespace::revision() const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.revision;
}

bool Namespace::IsDropped(uint32_t table) const {
  const ReaderMutexLock lock(&state_mu_);
  return state_.tables->gone().ok() && table <= state_.record.last_table_number() &&
         !state_.tables->Numbered(table);
}

void Namespace::Follow(State state) {
  const MutexLock lock(&state_mu_);
  if (state.revision > state_.revision && state_.tables->gone().ok()) std::swap(state_, state);
}

void Namespace::Retire(const absl::Status& reason) {
  for (const auto& shard : StopServing(reason)) shard->Close(reason);
}

std::vector<std::shared_ptr<Shard>> Namespace::StopServing(const absl::Status& reason) {
  {
    const MutexLock lock(&state_mu_);
    state_.tables = std::make_shared<const TableSet>(name(), TableSet::Entries(), 0, reason);
  }
  return local_.TakeAll(reason);
}

absl::StatusOr<uint64_t> Namespace::Edit(absl::FunctionRef<absl::Status(Draft&)> edit) {
  const MutexLock lock(&edit_mu_);

  absl::StatusOr<uint64_t> revision = absl::AbortedError("");
  for (int attempt = 0; attempt < kEditAttempts && absl::IsAborted(revision.status()); ++attempt) {
    RETURN_IF_ERROR(context_.cluster.Refresh());
    revision = EditOnce(edit);
  }
  if (absl::IsAborted(revision.status()))
    return absl::UnavailableError(revision.status().message());
  // This is needed even if the edit was refused, because the refusal may be due to an edit that has
  // not been announced yet, such as an earlier attempt at the same call.
  RETURN_IF_ERROR(context_.cluster.Announce());
  return revision;
}

absl::StatusOr<uint64_t> Namespace::EditOnce(absl::FunctionRef<absl::Status(Draft&)> edit) {
  const State before = state();
  RETURN_IF_ERROR(before.tables->gone());
  Draft draft{before.record, before.tables->all()};
  RETURN_IF_ERROR(edit(draft));
  if (!draft.is_needed) return before.revision;
  Catalog::Transaction& transaction = draft.transaction;
  const std::string key = layout::NamespaceKey(name());
  transaction.expected_revisions[key] = before.revision;
  if (std::ranges::count(transaction.erased_keys, key) == 0)
    transaction.puts[key] = draft.record.SerializeAsString();
  transaction.puts[layout::kEditKey];
  ASSIGN_OR_RETURN(const uint64_t revision, context_.shards.catalog.Commit(transaction));
  if (draft.retirement.ok()) {
    Follow({draft.record, revision,
            std::make_shared<const TableSet>(name(), std::move(draft.tables),
                                             draft.record.replacements())});
  } else {
    Retire(draft.retirement);
  }
  return revision;
}

absl::StatusOr<std::vector<stored::CheckpointRecord>> Namespace::checkpoints() const {
  ASSIGN_OR_RETURN(auto entries, context_.shards.catalog.List(layout::CheckpointKeys(uid())));
  std::ranges::sort(entries, {}, &Catalog::Entry::revision);
  ASSIGN_OR_RETURN(auto records, ParseEntries<stored::CheckpointRecord>(entries));
  for (stored::CheckpointRecord& record : records) {
    if (record.line() == 0) record.set_line(layout::LineOfGeneration(uid(), record.generation()));
  }
  return records;
}

Catalog::Transaction Namespace::Removal(const stored::NamespaceRecord& record, uint64_t revision) {
  return {.expected_revisions = {{layout::NamespaceKey(record.name()), revision}},
          .erased_keys = {layout::NamespaceKey(record.name())},
          .puts = {{layout::DroppedKey(record.uid()), ""}}};
}

absl::Status Namespace::Drop() {
  return Edit([&](Draft& draft) {
           draft.transaction = Removal(draft.record, 0);
           draft.retirement = absl::NotFoundError(
               absl::StrFormat("namespace '%s' was dropped during the call", name()));
           return absl::OkStatus();
         })
      .status();
}

}  // namespace embank
