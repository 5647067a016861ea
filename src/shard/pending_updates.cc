#include "src/shard/pending_updates.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/invariant.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A refusal has to outlast the messages of its attempt that are still on their way. Each writer
// causes one at most for each checkpoint or failure.
constexpr size_t kRememberedRefusals = 4096;

// Tables are numbered from 1.
RowKey KeyOfHeld(int64_t key) { return {0, key}; }

bool HasRequest(const TransactionId& id, RequestId request) {
  return std::ranges::find(id.requests, request) != id.requests.end();
}

bool SharesARequest(const TransactionId& id, std::span<const RequestId> requests) {
  return std::ranges::find_first_of(id.requests, requests) != id.requests.end();
}

auto FindRequest(auto& updates, RequestId request) {
  return std::ranges::find_if(updates,
                              [&](const auto& update) { return HasRequest(update.id, request); });
}

auto FindId(auto& updates, const TransactionId& id) {
  return std::ranges::find_if(updates, [&](const auto& update) { return update.id == id; });
}

uint64_t MemoryOf(const Change& change) {
  uint64_t bytes = sizeof(change);
  for (const Change::Part& part : change.parts) {
    bytes += sizeof(part) + AsBytes(part.ids).size() + AsBytes(part.counts).size() +
             AsBytes(part.terms).size() + AsBytes(part.values).size();
  }
  return bytes;
}

}  // namespace

PendingUpdates::PendingUpdates(const LocalDb& db, CacheBudget& budget,
                               const stored::PendingState& saved)
    : db_(db), budget_(budget) {
  for (const stored::PendingState::Update& one : saved.updates()) {
    Update& update = updates_.emplace_back(
        Update{{TransactionId::Of(one.id()), {one.shards().begin(), one.shards().end()}, Now()},
               one.messages(),
               one.applied()});
    for (const int64_t key : one.keys()) update.held.push_back({key, /*may_be_stored=*/true});
  }
  for (const stored::TransactionId& id : saved.refusals()) {
    for (const stored::Request& request : id.requests())
      refusals_.push_back({RequestId::Of(request), id.attempt()});
  }
}

std::optional<Votes> PendingUpdates::VoteOn(const Change& change) const {
  EMBANK_INVARIANT(change.transaction.has_value(), "a change without a transaction is prepared");
  const Change::Transaction& place = *change.transaction;
  const ReaderMutexLock lock(&mu_);
  for (const Update& update : updates_) {
    if (!SharesARequest(update.id, change.requests)) continue;
    if (update.applied > 0) return Votes{.applied = true};
    if (update.id.attempt < place.attempt) continue;
    if (update.id.attempt > place.attempt || update.id.requests != change.requests ||
        update.messages != place.messages)
      return Votes{.refused = true};
    if (place.message < update.prepared()) return Votes{.digest = update.id.digest()};
    return place.message > update.prepared() ? std::optional(Votes{.missing = true}) : std::nullopt;
  }
  return place.message > 0 ? std::optional(Votes{.missing = true}) : std::nullopt;
}

std::optional<Votes> PendingUpdates::VoteOn(const TransactionId& id) const {
  const ReaderMutexLock lock(&mu_);
  const auto update = FindId(updates_, id);
  if (update == updates_.end()) return std::nullopt;
  return Votes{.applied = update->applied > 0, .missing = update->prepared() < update->messages};
}

std::optional<Votes> PendingUpdates::VoteOn(RequestId request, uint32_t attempt) const {
  const ReaderMutexLock lock(&mu_);
  const auto update = FindRequest(updates_, request);
  if (update != updates_.end() && update->id.attempt == attempt)
    return Votes{.digest = update->id.digest()};
  // The replica must learn of a refusal by itself, as the others may not come back to this shard.
  if ((update != updates_.end() && update->id.attempt > attempt) || WasRefused(request, attempt))
    return Votes{.refused = true};
  return std::nullopt;
}

bool PendingUpdates::WasRefused(const TransactionId& id) const {
  const ReaderMutexLock lock(&mu_);
  return WasRefused(id.requests.front(), id.attempt);
}

bool PendingUpdates::WasRefused(RequestId request, uint32_t attempt) const {
  return std::ranges::any_of(refusals_, [&](const Refusal& refusal) {
    return refusal.request == request && refusal.attempt >= attempt;
  });
}

void PendingUpdates::Add(std::shared_ptr<const Change> held) {
  const Change& change = *held;
  EMBANK_INVARIANT(change.transaction.has_value(), "a change without a transaction is prepared");
  const Change::Transaction& place = *change.transaction;
  const MutexLock lock(&mu_);
  if (place.message == 0) {
    for (auto earlier = updates_.begin(); earlier != updates_.end();)
      earlier = SharesARequest(earlier->id, change.requests) ? Erase(earlier) : std::next(earlier);
    updates_.push_back({{{change.requests, place.attempt}, place.shards}, place.messages});
  }
  const auto update = FindRequest(updates_, change.requests.front());
  EMBANK_INVARIANT(update != updates_.end() && update->prepared() == place.message, "message ",
                   place.message, " of writer ", change.requests.front().writer,
                   " is prepared out of turn");
  const uint64_t bytes = MemoryOf(change);
  unwritten_bytes_ += bytes;
  update->last_news = Now();
  for (const Change::Part& part : change.parts) update->ids += part.ids.size();
  update->held.push_back({.key = static_cast<int64_t>(RandomBits()),
                          .change = std::move(held),
                          .bytes = bytes,
                          .memory = budget_.Charge(bytes)});
}

void PendingUpdates::Refuse(const TransactionId& id) {
  const MutexLock lock(&mu_);
  if (const auto update = FindId(updates_, id); update != updates_.end()) Erase(update);
  for (const RequestId& request : id.requests) refusals_.push_back({request, id.attempt});
  while (refusals_.size() > kRememberedRefusals) refusals_.pop_front();
}

bool PendingUpdates::Has(RequestId request) const {
  const ReaderMutexLock lock(&mu_);
  return FindRequest(updates_, request) != updates_.end();
}

size_t PendingUpdates::IdsOf(RequestId request) const {
  const ReaderMutexLock lock(&mu_);
  const auto update = FindRequest(updates_, request);
  return update == updates_.end() ? 0 : update->ids;
}

absl::StatusOr<std::optional<PendingUpdates::Next>> PendingUpdates::NextOf(
    RequestId request) const {
  Next next;
  int64_t key = 0;
  {
    const ReaderMutexLock lock(&mu_);
    const auto update = FindRequest(updates_, request);
    if (update == updates_.end() || update->prepared() < update->messages) return std::nullopt;
    next = {update->applied, update->held.front().change};
    key = update->held.front().key;
  }
  if (next.change) return next;
  std::string record;
  const RowKey stored_key = KeyOfHeld(key);
  RETURN_IF_ERROR(db_.GetRun({{stored_key.view()}}, [&](size_t, absl::string_view value) {
    record = std::string(value);
  }));
  ASSIGN_OR_RETURN(Change change, DecodeChange(record, Table::Parse));
  next.change = std::make_shared<const Change>(std::move(change));
  return next;
}

bool PendingUpdates::NoteApplied(RequestId request) {
  const MutexLock lock(&mu_);
  const auto update = FindRequest(updates_, request);
  Discard(update->held.front());
  update->held.pop_front();
  if (++update->applied < update->messages) return true;
  Erase(update);
  return false;
}

void PendingUpdates::MarkAllRecovered() {
  const MutexLock lock(&mu_);
  for (Update& update : updates_) update.is_recovered = true;
  recovered_ = updates_.size();
}

void PendingUpdates::NoteUnacknowledged(const TransactionId& id) {
  const MutexLock lock(&mu_);
  const auto update = FindId(updates_, id);
  if (update != updates_.end() && std::exchange(update->is_recovered, false)) --recovered_;
}

std::vector<PendingUpdates::Summary> PendingUpdates::List(Filter is_chosen) const {
  const ReaderMutexLock lock(&mu_);
  std::vector<Summary> chosen;
  for (const Summary& update : updates_) {
    if (is_chosen(update.id)) chosen.push_back(update);
  }
  return chosen;
}

PendingUpdates::Frozen PendingUpdates::Freeze() {
  const MutexLock lock(&mu_);
  Frozen frozen;
  for (const int64_t key : obsolete_keys_) frozen[key] = nullptr;
  for (Update& update : updates_) {
    for (Held& held : update.held) {
      held.may_be_stored = true;
      if (held.change) frozen[held.key] = held.change;
    }
  }
  return frozen;
}

absl::Status PendingUpdates::Write(const Frozen& frozen, LocalDb::Batch& batch) {
  for (const auto& [key, change] : frozen) {
    const RowKey stored_key = KeyOfHeld(key);
    if (!change) {
      RETURN_IF_ERROR(batch.Erase(stored_key.view()));
      continue;
    }
    const EncodedChange record(*change, [](const Table&) { return true; });
    RETURN_IF_ERROR(batch.Put(stored_key.view(), absl::StrJoin(record.pieces(), "")));
  }
  return absl::OkStatus();
}

void PendingUpdates::NoteWritten(const Frozen& frozen) {
  const MutexLock lock(&mu_);
  for (const auto& [key, change] : frozen) {
    if (!change) obsolete_keys_.erase(key);
  }
  for (Update& update : updates_) {
    for (Held& held : update.held) {
      if (frozen.contains(held.key)) Unload(held);
    }
  }
}

void PendingUpdates::Save(stored::PendingState& saved) const {
  const ReaderMutexLock lock(&mu_);
  for (const Update& update : updates_) {
    stored::PendingState::Update& one = *saved.add_updates();
    update.id.Save(*one.mutable_id());
    one.mutable_shards()->Assign(update.shards.begin(), update.shards.end());
    one.set_messages(update.messages);
    one.set_applied(update.applied);
    for (const Held& held : update.held) one.add_keys(held.key);
  }
  for (const Refusal& refusal : refusals_)
    TransactionId{{refusal.request}, refusal.attempt}.Save(*saved.add_refusals());
}

bool PendingUpdates::has_unloaded_changes() const {
  const ReaderMutexLock lock(&mu_);
  return std::ranges::any_of(updates_, [](const Update& update) {
    return std::ranges::any_of(update.held, [](const Held& held) { return !held.change; });
  });
}

void PendingUpdates::Clear() {
  const MutexLock lock(&mu_);
  while (!updates_.empty()) Erase(updates_.begin());
}

void PendingUpdates::Unload(Held& held) {
  unwritten_bytes_ -= std::exchange(held.bytes, 0);
  held.change = nullptr;
  held.memory = nullptr;
}

void PendingUpdates::Discard(Held& held) {
  Unload(held);
  if (held.may_be_stored) obsolete_keys_.insert(held.key);
}

PendingUpdates::Updates::iterator PendingUpdates::Erase(Updates::iterator update) {
  for (Held& held : update->held) Discard(held);
  if (update->is_recovered) --recovered_;
  return updates_.erase(update);
}

}  // namespace embank
