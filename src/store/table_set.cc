#include "src/store/table_set.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<std::shared_ptr<const TableEntry>> TableEntry::Make(stored::TableRecord record,
                                                                   uint64_t revision) {
  ASSIGN_OR_RETURN(auto table, Table::Make(record.number(), *record.mutable_definition()));
  return std::make_shared<const TableEntry>(std::move(record), std::move(table), revision);
}

absl::StatusOr<TableSet::Entries> TableEntry::MakeAll(
    const std::vector<stored::TableRecord>& records) {
  TableSet::Entries entries;
  for (const stored::TableRecord& record : records) {
    ASSIGN_OR_RETURN(entries.emplace_back(), Make(record));
  }
  return entries;
}

TableSet::TableSet(std::string namespace_name, Entries all, uint64_t replacements,
                   absl::Status gone)
    : namespace_name_(std::move(namespace_name)),
      all_(std::move(all)),
      replacements_(replacements),
      gone_(std::move(gone)) {
  for (size_t index = 0; const auto& entry : all_) {
    indexes_by_uid_.emplace(entry->record.uid(), index++);
    if (!entry->record.is_draft()) entries_.push_back(entry);
  }
  std::ranges::sort(entries_, {}, [](const auto& entry) { return PlaceOf(entry->record); });
  for (int position = 0; const auto& entry : entries_)
    positions_.emplace(entry->table->name(), position++);
}

std::shared_ptr<const Table> TableSet::Numbered(uint32_t number) const {
  const auto found = std::ranges::lower_bound(
      all_, number, {}, [](const auto& entry) { return entry->table->number(); });
  return found != all_.end() && (*found)->table->number() == number ? (*found)->table : nullptr;
}

std::shared_ptr<const TableEntry> TableSet::Named(const std::string& name) const {
  const int position = PositionOf(name);
  return position < 0 ? nullptr : entries_[position];
}

std::shared_ptr<const TableEntry> TableSet::DraftOf(const std::string& name) const {
  const auto found = std::ranges::find_if(all_, [&](const auto& entry) {
    return entry->record.is_draft() && entry->table->name() == name;
  });
  return found == all_.end() ? nullptr : *found;
}

std::shared_ptr<const TableEntry> TableSet::WithUid(uint64_t uid) const {
  const auto found = indexes_by_uid_.find(uid);
  return found == indexes_by_uid_.end() ? nullptr : all_[found->second];
}

int TableSet::PositionOf(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? -1 : found->second;
}

absl::StatusOr<std::shared_ptr<const TableEntry>> TableSet::Resolve(const v1::TableRef& ref) const {
  RETURN_IF_ERROR(gone_);
  if (auto found = ref.by_uid() ? WithUid(ref.uid()) : nullptr) return found;
  const bool by_id = ref.has_table_id() && ref.table_id() >= 0;
  const bool by_name = !ref.table_name().empty();
  if (by_id == by_name) {
    return absl::InvalidArgumentError(
        absl::StrCat(by_id ? absl::StrFormat("both table_id %d and %s are given", ref.table_id(),
                                             TableLabel(ref.table_name()))
                           : "no table is named",
                     "; give exactly one of a table_name and a table_id of 0 or more"));
  }
  const int position = by_id ? ref.table_id() : PositionOf(ref.table_name());
  if (position < 0 || std::cmp_greater_equal(position, entries_.size())) {
    return absl::NotFoundError(absl::StrFormat(
        "namespace '%s' has no %s; create it first, or see `embank table list`", namespace_name_,
        by_id ? absl::StrCat("table with table_id ", position) : TableLabel(ref.table_name())));
  }
  const std::shared_ptr<const TableEntry>& entry = entries_[position];
  if (ref.uid() != 0 && ref.uid() != entry->record.uid()) {
    return absl::NotFoundError(absl::StrFormat(
        "%s in namespace '%s' was %s, and another now has its name; open the table again",
        TableLabel(entry->table->name()), namespace_name_,
        WithUid(ref.uid()) ? "renamed" : "dropped"));
  }
  return entry;
}

}  // namespace embank
