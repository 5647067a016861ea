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

struct TableEntry {
  stored::TableRecord record;
  std::shared_ptr<const Table> table;

  // Fills in the defaults of the record's definition. InvalidArgument: the definition is invalid.
  static absl::StatusOr<std::shared_ptr<const TableEntry>> Make(stored::TableRecord record);
  static absl::StatusOr<std::vector<std::shared_ptr<const TableEntry>>> MakeAll(
      const std::vector<stored::TableRecord>& records);
};

// Immutable.
class TableSet {
 public:
  using Entries = std::vector<std::shared_ptr<const TableEntry>>;

  // `entries` are in order of creation. `gone` is an error if the namespace was dropped or
  // restored, and Resolve then returns it.
  TableSet(std::string namespace_name, Entries entries, absl::Status gone = {});

  // InvalidArgument: `ref` does not name exactly one table. NotFound: there is no such table.
  absl::StatusOr<std::shared_ptr<const TableEntry>> Resolve(const v1::TableRef& ref) const;

  // Null if there is none.
  std::shared_ptr<const Table> Numbered(uint32_t number) const;

  // The table's position, or -1.
  int PositionOf(const std::string& name) const;

  const absl::Status& gone() const { return gone_; }
  const Entries& entries() const { return entries_; }

 private:
  std::string namespace_name_;
  Entries entries_;
  absl::Status gone_;
  absl::flat_hash_map<std::string, int> positions_;
};

}  // namespace embank
