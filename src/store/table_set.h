// A namespace's tables as of one moment.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "embank/stored/catalog.pb.h"
#include "embank/v1/embank.pb.h"
#include "src/table/table.h"

namespace embank {

inline uint64_t LineOf(const stored::TableRecord& record) {
  return record.line() != 0 ? record.line() : record.uid();
}
inline uint32_t PlaceOf(const stored::TableRecord& record) {
  return record.place() != 0 ? record.place() : record.number();
}

struct TableEntry {
  stored::TableRecord record;
  std::shared_ptr<const Table> table;
  uint64_t revision = 0;  // Of the catalog's entry that it was read from, if it was.

  // Fills in the defaults of the record's definition. InvalidArgument: the definition is invalid.
  static absl::StatusOr<std::shared_ptr<const TableEntry>> Make(stored::TableRecord record,
                                                                uint64_t revision = 0);
  static absl::StatusOr<std::vector<std::shared_ptr<const TableEntry>>> MakeAll(
      const std::vector<stored::TableRecord>& records);
};

// Immutable.
class TableSet {
 public:
  using Entries = std::vector<std::shared_ptr<const TableEntry>>;

  // `all` are in order of number, drafts included. `gone` is an error if the namespace was dropped
  // or restored, and Resolve then returns it.
  TableSet(std::string namespace_name, Entries all, uint64_t replacements = 0,
           absl::Status gone = {});

  // InvalidArgument: `ref` does not name exactly one table. NotFound: there is no such table.
  absl::StatusOr<std::shared_ptr<const TableEntry>> Resolve(const v1::TableRef& ref) const;

  // These return null if there is none. Named finds no draft.
  std::shared_ptr<const Table> Numbered(uint32_t number) const;
  std::shared_ptr<const TableEntry> Named(const std::string& name) const;
  std::shared_ptr<const TableEntry> DraftOf(const std::string& name) const;
  std::shared_ptr<const TableEntry> WithUid(uint64_t uid) const;

  // The table's position in entries(), or -1.
  int PositionOf(const std::string& name) const;

  const absl::Status& gone() const { return gone_; }
  uint64_t replacements() const { return replacements_; }  // As in the NamespaceRecord.
  // The tables that callers see, in order of creation.
  const Entries& entries() const { return entries_; }
  const Entries& all() const { return all_; }

 private:
  std::string namespace_name_;
  Entries all_;
  Entries entries_;
  uint64_t replacements_;
  absl::Status gone_;
  absl::flat_hash_map<std::string, int> positions_;
  absl::flat_hash_map<uint64_t, size_t> indexes_by_uid_;  // Into `all_`.
};

}  // namespace embank
