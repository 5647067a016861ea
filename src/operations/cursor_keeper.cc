#include "src/operations/cursor_keeper.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "src/table/cursor.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<CursorKeeper> CursorKeeper::Begin(std::shared_ptr<const Namespace> space,
                                                 std::shared_ptr<const TableEntry> entry,
                                                 const v1::RetrieveRequest& request) {
  CursorKeeper keeper;
  keeper.space_ = std::move(space);
  keeper.entry_ = std::move(entry);
  ASSIGN_OR_RETURN(keeper.at_start_, keeper.Versions(/*durable=*/false));
  if (!request.since_cursor().empty()) {
    ASSIGN_OR_RETURN(keeper.since_, keeper.Check(request.since_cursor()));
  }
  if (request.has_after_id()) {
    ASSIGN_OR_RETURN(keeper.next_, keeper.Check(request.resumed_cursor()));
    keeper.next_.clear_leads();
  } else {
    for (const ShardVersion& shard : keeper.at_start_) keeper.next_.add_versions(shard.version);
  }
  keeper.next_.set_uid(keeper.entry_->record.uid());
  keeper.next_.set_line(LineOf(keeper.entry_->record));
  return keeper;
}

std::optional<uint64_t> CursorKeeper::since(uint32_t shard) const {
  return since_ ? std::optional(since_->versions(static_cast<int>(shard))) : std::nullopt;
}

absl::StatusOr<std::vector<ShardVersion>> CursorKeeper::Versions(bool durable) const {
  std::vector<ShardVersion> all(space_->shard_count());
  const auto ask = [&](Owner& owner, Owner::Shards own) {
    ASSIGN_OR_RETURN(const auto some, owner.Versions(own, *entry_->table, durable));
    for (size_t i = 0; i < own.size(); ++i) all[own[i]] = some[i];
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(space_->VisitOwners(space_->all_shards(), ask).status());
  if (space_->tables()->Numbered(entry_->table->number())) return all;
  return absl::UnavailableError(TableLabel(entry_->table->name()) +
                                " has just been replaced, restored or dropped; try again");
}

absl::StatusOr<stored::Cursor> CursorKeeper::Check(const std::string& text) const {
  const stored::TableRecord& record = entry_->record;
  const std::optional<stored::Cursor> cursor = ParseCursor(text);
  if (!cursor) {
    return entry_->table->Invalid(absl::StrFormat(
        "'%s' is not a cursor, or is damaged; pass one that the table's changes came with",
        absl::CHexEscape(text.substr(0, 40))));
  }
  if (cursor->uid() != record.uid()) {
    return entry_->table->Invalid(
        "the cursor is of another table, or of an earlier one with this name; pass this table's, "
        "or start again without one");
  }
  // After a restore, the reader must have seen nothing that the checkpoint lacks.
  const bool is_own_line = cursor->line() == LineOf(record);
  bool leads_here = (is_own_line || cursor->line() == record.parent_line()) &&
                    std::cmp_equal(cursor->versions_size(), at_start_.size());
  for (int shard = 0; leads_here && shard < cursor->versions_size(); ++shard) {
    const ShardVersion& now = at_start_[shard];
    leads_here = cursor->versions(shard) + cursor->leads(shard) <=
                 (is_own_line ? now.version : now.restored_version);
  }
  if (leads_here) return *cursor;
  return absl::OutOfRangeError(absl::StrCat(
      TableLabel(entry_->table->name()),
      " was restored or replaced, and the rows that came with the cursor may be wrong now; start "
      "again, with an empty copy and without a cursor"));
}

absl::StatusOr<std::string> CursorKeeper::Settle() const {
  ASSIGN_OR_RETURN(const std::vector<ShardVersion> now, Versions(/*durable=*/true));
  stored::Cursor cursor = next_;
  for (int shard = 0; shard < cursor.versions_size(); ++shard) {
    if (now[shard].epoch != at_start_[shard].epoch)
      return absl::UnavailableError("a shard has moved while its changes were read; try again");
    cursor.add_leads(now[shard].version - cursor.versions(shard));
  }
  return FormatCursor(cursor);
}

}  // namespace embank
