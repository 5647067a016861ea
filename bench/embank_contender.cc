#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "bench/contender.h"
#include "src/client/client.h"
#include "storage/status.h"
#include "tests/support/server_process.h"

namespace embank::bench {
namespace {

class Embank final : public PoolingContender {
 public:
  explicit Embank(const std::string& folder)
      : server_(folder), client_(Client::Connect(server_.address())) {}

  absl::Status Fill(const Table& table) {
    v1::TableDefinition definition;
    definition.ParseFromString(table.definition());
    ASSIGN_OR_RETURN(table_, client_.CreateTable(definition));
    v1::Partition part;
    part.set_num_shards(16);
    for (int shard = 0; shard < part.num_shards(); ++shard) {
      part.set_shard_id(shard);
      ASSIGN_OR_RETURN(const Partition ids, table.PartitionOf(part));
      std::vector<float> rows(ids.rows * table.dim());
      for (int64_t row = 0; row < ids.rows; ++row) {
        table.Initialize(ids.IdAt(row), std::span(rows).subspan(row * table.dim(), table.dim()));
      }
      RETURN_IF_ERROR(client_.Load(table_, {.parameters = rows}, part));
    }
    return Remark().status();
  }

  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) override {
    return client_.Lookup({{{table_, ids, rows}}});
  }

  absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) override {
    return client_.Update({{{table_, ids, gradients}}});
  }

  absl::Status LookupBags(std::span<const int64_t> ids, std::span<const int64_t> offsets,
                          std::span<float> sums) override {
    return client_.Lookup(
        {{{.table = table_, .ids = ids, .rows = sums, .bags = BagsView{offsets, v1::Bags::SUM}}}});
  }

  absl::Status UpdateBags(std::span<const int64_t> ids, std::span<const int64_t> offsets,
                          std::span<const float> gradients) override {
    return client_.Update({{{.table = table_,
                             .ids = ids,
                             .gradients = gradients,
                             .bags = BagsView{offsets, v1::Bags::SUM}}}});
  }

  absl::StatusOr<std::string> Remark() override {
    ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client_.GetStatus());
    int moved = 0;
    for (const auto& shard : status.shards()) {
      const uint64_t before = std::exchange(snapshots_[shard.name()], shard.snapshot_position());
      if (before != shard.snapshot_position()) ++moved;
    }
    return absl::StrFormat("%d of %d shards took a snapshot", moved, status.shards_size());
  }

 private:
  ServerProcess server_;
  Client client_;
  v1::TableInfo table_;
  std::map<std::string, uint64_t> snapshots_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PoolingContender>> NewEmbank(const Table& table,
                                                            const std::string& folder) {
  auto contender = std::make_unique<Embank>(folder);
  RETURN_IF_ERROR(contender->Fill(table));
  return contender;
}

}  // namespace embank::bench
