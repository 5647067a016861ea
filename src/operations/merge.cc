#include "src/operations/merge.h"

#include "src/operations/load.h"
#include "src/operations/routing.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr size_t kMostSourceBytes = 16 * kKiB;

}  // namespace

absl::StatusOr<Merge> Merge::Plan(const Store& store, const v1::MergeChangesRequest& request) {
  Merge merge(store, request);
  ASSIGN_OR_RETURN(merge.space_, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, merge.space_->tables()->Resolve(request.table()));
  const Table& table = *(merge.table_ = entry->table);
  ASSIGN_OR_RETURN(const std::optional<RequestId> first, store.CheckWriter(request.writer()));
  if (!first) return table.Invalid("the changes have no writer; take one from OpenWriter");
  merge.first_ = *first;
  if (request.source().ByteSizeLong() > kMostSourceBytes)
    return table.Invalid("the source has more than 16 KiB; give a cursor as Retrieve sent it");
  if (request.line() == LineOf(entry->record)) return merge;
  return absl::OutOfRangeError(
      TableLabel(table.name()) +
      " was restored or replaced while changes were merged into it; start again");
}

uint64_t Merge::memory_bytes() const {
  const size_t evicted = request_->evicted_ids().size() / sizeof(int64_t);
  return Load::ForMerge(*store_, space_, table_, first_).MemoryBytesFor(request_->rows()) +
         WorkingBytes(*space_, *table_, evicted);
}

absl::Status Merge::Run() const {
  ASSIGN_OR_RETURN(const auto evicted, table_->CheckIds(request_->evicted_ids()));
  RETURN_IF_ERROR(CheckIdCount(evicted.size()));
  std::vector<int64_t> ids;
  ASSIGN_OR_RETURN(
      ChangeSet rows,
      Load::ForMerge(*store_, space_, table_, RequestAt(1)).Plan(request_->rows(), ids));
  if (!evicted.empty()) RETURN_IF_ERROR(Evict(evicted));
  if (!ids.empty()) RETURN_IF_ERROR(std::move(rows).Apply().status());
  // Shards pass over the parts of an earlier writer, which then must not record a source.
  RETURN_IF_ERROR(CheckIsLastMerger());
  return request_->has_source() ? StoreSource() : absl::OkStatus();
}

absl::Status Merge::Evict(std::span<const int64_t> ids) const {
  RETURN_IF_ERROR(store_->CheckMayEvict(ids.size() * sizeof(Row)));
  ChangeSet changes(*space_, RequestAt(0), std::nullopt);
  changes.StartPart(
      {.table = table_, .action = Change::Action::kEvict, .forgets = true, .is_merge = true}, ids);
  for (const int64_t id : ids) changes.PartFor(id).ids.push_back(id);
  return std::move(changes).Apply().status();
}

absl::Status Merge::StoreSource() const {
  RETURN_IF_ERROR(store_->CheckWritable(kMostSourceBytes));
  if (store_->options().sync != SyncMode::kAlways)
    RETURN_IF_ERROR(space_->VisitOwners(space_->all_shards(), std::mem_fn(&Owner::Sync)).status());
  ChangeSet changes(*space_, RequestAt(2), std::nullopt);
  changes.DeferParts(0, 0, [this] {
    return std::vector<Change::Part>{{.table = table_,
                                      .action = Change::Action::kLoad,
                                      .is_merge = true,
                                      .source = request_->source().SerializeAsString()}};
  });
  return std::move(changes).Apply().status();
}

absl::Status Merge::CheckIsLastMerger() const {
  ASSIGN_OR_RETURN(const TableFacts facts, space_->FactsOf(*table_));
  if (facts.merger <= first_.writer) return absl::OkStatus();
  return absl::FailedPreconditionError(
      TableLabel(table_->name()) +
      " has since had changes from another follower or import; run only one for each table");
}

}  // namespace embank
