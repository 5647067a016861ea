#include "src/operations/evict.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/operations/routing.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr int64_t kDefaultHistorySteps = 100'000;
// Evicting a row first loads it into the cache, so the size of a stretch is limited in bytes.
constexpr size_t kStretchBytes = 2 * kMiB;

}  // namespace

absl::StatusOr<Evict> Evict::Begin(const Store& store, const v1::EvictRequest& request) {
  Evict evict(store);
  ASSIGN_OR_RETURN(evict.space_, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, evict.space_->tables()->Resolve(request.table()));
  const Table& table = *(evict.table_ = entry->table);
  evict.before_step_ = request.before_step();
  evict.history_steps_ =
      request.has_history_steps() ? request.history_steps() : kDefaultHistorySteps;
  if (evict.before_step_ < 0 || evict.history_steps_ < 0) {
    return table.Invalid(absl::StrFormat("before_step is %d and history_steps %d; use zero or more",
                                         evict.before_step_, evict.history_steps_));
  }
  if (request.has_ids()) {
    ASSIGN_OR_RETURN(const auto ids, table.CheckIds(request.ids()));
    RETURN_IF_ERROR(CheckIdCount(ids.size()));
    evict.listed_.assign(ids.begin(), ids.end());
    if (evict.history_steps_ == 0) evict.passes_.push_back({RowKind::kEviction});
    evict.passes_.push_back({RowKind::kRow});
    if (table.admit_after() > 0) evict.passes_.push_back({RowKind::kCandidate});
    return evict;
  }
  if (!request.has_before_step())
    return table.Invalid("nothing is named to evict; give before_step or ids");
  ASSIGN_OR_RETURN(const TableFacts facts, evict.space_->FactsOf(table));
  if (!facts.first_step && facts.rows + facts.candidates > 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        TableLabel(table.name()),
        " has had no update with a step, so its rows have no age; give every update its step"));
  }
  // Rows that were loaded before any update have step 0, but count as updated in the table's first
  // step. They must not be evicted unless `before_step` is past that step.
  if (evict.before_step_ <= facts.first_step) evict.before_step_ = 0;
  for (const RowKind kind : {RowKind::kEviction, RowKind::kCandidate, RowKind::kRow}) {
    for (const uint32_t shard : evict.space_->all_shards()) {
      evict.passes_.push_back({kind, shard, std::numeric_limits<int64_t>::min()});
    }
  }
  return evict;
}

size_t Evict::ids_per_stretch() const {
  return kStretchBytes / (2 * sizeof(Row) + table_->floats_per_row() * sizeof(float));
}

uint64_t Evict::memory_bytes() const { return 4 * kStretchBytes; }

absl::Status Evict::Choose(Change::Part& part) {
  Pass& pass = passes_.back();
  part.kind = pass.kind;
  bool finished = false;
  if (pass.shard) {
    const int64_t before =
        pass.kind == RowKind::kEviction ? part.stamp - history_steps_ + 1 : before_step_;
    part.before_step = before;
    ScannedRows scanned;
    RETURN_IF_ERROR(space_
                        ->VisitOwners({&*pass.shard, 1},
                                      [&](Owner& owner, Owner::Shards own) {
                                        ASSIGN_OR_RETURN(scanned, owner.Scan(own[0], *table_,
                                                                             {pass.kind, pass.next,
                                                                              ids_per_stretch()},
                                                                             {before, true}));
                                        return absl::OkStatus();
                                      })
                        .status());
    for (const ScannedRows::Entry& entry : scanned.entries) part.ids.push_back(entry.id);
    finished = scanned.is_final();
    if (!finished) pass.next = scanned.last + 1;
  } else {
    const auto first = listed_.begin() + pass.next;
    pass.next = std::min(std::ssize(listed_), pass.next + static_cast<int64_t>(ids_per_stretch()));
    part.ids.assign(first, listed_.begin() + pass.next);
    finished = pass.next == std::ssize(listed_);
  }
  if (finished) passes_.pop_back();
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Evict::Next() {
  ASSIGN_OR_RETURN(const TableFacts facts, space_->FactsOf(*table_));
  Change::Part part{.table = table_, .action = Change::Action::kEvict, .stamp = facts.next_step()};
  RETURN_IF_ERROR(Choose(part));
  const std::vector<int64_t> ids = std::exchange(part.ids, {});
  if (ids.empty()) return 0;
  // The table's step may have advanced during the scan. The stamp is renewed so that a reader of
  // changes (Retrieve with since_step) that has advanced with it does not miss this eviction.
  ASSIGN_OR_RETURN(const TableFacts later, space_->FactsOf(*table_));
  part.stamp = later.next_step();
  RETURN_IF_ERROR(store_->CheckMayEvict(ids.size() * sizeof(Row)));
  ChangeSet changes(*space_, std::nullopt, std::nullopt);
  changes.StartPart(part, ids);
  for (const int64_t id : ids) changes.PartFor(id).ids.push_back(id);
  ASSIGN_OR_RETURN(const ChangeSet::Outcome outcome, std::move(changes).Apply());
  return outcome.evicted_rows;
}

}  // namespace embank
