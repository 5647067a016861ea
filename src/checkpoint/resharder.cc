#include "src/checkpoint/resharder.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/table/partition.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<Resharder> Resharder::Begin(const ShardContext& context,
                                           const std::vector<ShardAddress>& addresses,
                                           std::set<uint32_t> tables) {
  Resharder resharder(context, std::move(tables));
  for (const ShardAddress& address : addresses) {
    ASSIGN_OR_RETURN(auto db, LocalDb::Open(address.work_folder, context.blocks));
    resharder.targets_.push_back({address, std::move(db)});
  }
  return resharder;
}

absl::Status Resharder::Add(const stored::SnapshotManifest& manifest, const LocalDb& db) {
  // A batch takes its keys in order, and they start with the table's number.
  std::map<uint32_t, const stored::TableState*> in_order;
  for (const stored::TableState& table : manifest.tables()) {
    if (tables_.contains(table.table())) in_order[table.table()] = &table;
  }
  std::vector<LocalDb::Batch*> batches;
  return WithBatches(batches, [&] {
    for (const auto& [number, table] : in_order)
      RETURN_IF_ERROR(PartitionRows(*table, db, batches));
    return absl::OkStatus();
  });
}

absl::Status Resharder::WithBatches(std::vector<LocalDb::Batch*>& batches,
                                    absl::FunctionRef<absl::Status()> fill) {
  if (batches.size() == targets_.size()) return fill();
  return targets_[batches.size()].db->Write([&](LocalDb::Batch& batch) {
    batches.push_back(&batch);
    return WithBatches(batches, fill);
  });
}

absl::Status Resharder::PartitionRows(const stored::TableState& table, const LocalDb& db,
                                      const std::vector<LocalDb::Batch*>& batches) {
  // A table's figures other than its counts of entries are combined over all shards when they are
  // read, so the first new shard can take all of them.
  std::vector<TableFacts> facts_by_target(targets_.size());
  facts_by_target[0] = TableFacts::Of(table);
  for (const RowKind kind : kRowKinds) {
    const int64_t expected = std::exchange(facts_by_target[0].entries(kind), 0);
    int64_t total = 0;
    RETURN_IF_ERROR(db.Scan(
        RowKey::FirstOf(table.table(), kind).view(), RowKey::EndOf(table.table(), kind).view(),
        std::numeric_limits<size_t>::max(), [&](absl::string_view key, absl::string_view value) {
          const uint32_t owner = ShardOf(RowKey::IdOf(key), batches.size());
          ++facts_by_target[owner].entries(kind);
          ++total;
          return batches[owner]->Put(key, value);
        }));
    if (total != expected) {
      return absl::DataLossError(absl::StrFormat(
          "a snapshot holds %d rows of table number %d, and should hold %d; use another checkpoint",
          total, table.table(), expected));
    }
  }
  for (size_t owner = 0; owner < targets_.size(); ++owner) {
    stored::TableState& state = targets_[owner].tables[table.table()];
    state.set_table(table.table());
    state.set_definition(table.definition());
    // A shard's version must not be below that of any of its rows.
    const uint64_t version = std::max(state.version(), table.version());
    facts_by_target[owner].Add(TableFacts::Of(state));
    facts_by_target[owner].version = version;
    facts_by_target[owner].Save(state);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Resharder::Finish() {
  std::vector<std::string> names;
  for (Target& target : targets_) {
    stored::SnapshotManifest manifest;
    for (const auto& [number, state] : target.tables) *manifest.add_tables() = state;
    ASSIGN_OR_RETURN(names.emplace_back(), Shard::CreateFromDb(context_, target.address,
                                                               std::move(manifest), *target.db));
    target.db.reset();
  }
  return names;
}

}  // namespace embank
