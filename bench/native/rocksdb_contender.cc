#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <cstring>

#include "bench/native/contender.h"
#include "src/shard/row.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/rocksdb/rocksdb_versions.h"

namespace embank::bench {
namespace {

constexpr uint64_t kMemtableBytes = 64 * kMiB;  // The default. There are two at most.

absl::Status Check(const rocksdb::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.ToString());
}

rocksdb::Slice SliceOf(absl::string_view bytes) { return {bytes.data(), bytes.size()}; }

class PlainRocksDb final : public Contender {
 public:
  explicit PlainRocksDb(const Table& table) : table_(table) {}

  absl::Status Fill(const std::string& folder, uint64_t memory_bytes) {
    rocksdb::BlockBasedTableOptions blocks;
    blocks.block_cache = rocksdb::NewLRUCache(memory_bytes - 2 * kMemtableBytes);
    blocks.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    rocksdb::Options options;
    options.create_if_missing = true;
    options.write_buffer_size = kMemtableBytes;
    options.compression = rocksdb::kNoCompression;
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
    RETURN_IF_ERROR(Check(OpenRocksDb(options, folder, db_)));

    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    std::vector<float> row(table_.floats_per_row());
    for (int64_t id = 0; id < table_.vocabulary_size(); ++id) {
      Initialize(table_, id, row);
      RETURN_IF_ERROR(
          Check(db_->Put(unlogged, SliceOf(RowKey(0, id).view()), SliceOf(AsBytes(row)))));
    }
    return Check(db_->Flush({}));
  }

  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) override {
    return Read(ids, table_.dim(), rows);
  }

  absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) override {
    const size_t floats = table_.floats_per_row();
    std::vector<float> rows(ids.size() * floats);
    RETURN_IF_ERROR(Read(ids, floats, rows));
    Stepper stepper(table_.rule(), table_.dim(), table_.rule().learning_rate);
    rocksdb::WriteBatch batch;
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto stepped = stepper.Step(&gradients[i * table_.dim()], &rows[i * floats]);
      RETURN_IF_ERROR(
          Check(batch.Put(SliceOf(RowKey(0, ids[i]).view()), SliceOf(AsBytes(stepped)))));
    }
    return Check(db_->Write({}, &batch));
  }

 private:
  absl::Status Read(std::span<const int64_t> ids, size_t floats, std::span<float> out) {
    std::vector<RowKey> keys;
    std::vector<rocksdb::Slice> slices;
    keys.reserve(ids.size());
    slices.reserve(ids.size());
    for (const int64_t id : ids) slices.push_back(SliceOf(keys.emplace_back(0, id).view()));
    std::vector<rocksdb::PinnableSlice> values(ids.size());
    std::vector<rocksdb::Status> statuses(ids.size());
    db_->MultiGet({}, db_->DefaultColumnFamily(), ids.size(), slices.data(), values.data(),
                  statuses.data());
    for (size_t i = 0; i < ids.size(); ++i) {
      RETURN_IF_ERROR(Check(statuses[i]));
      std::memcpy(&out[i * floats], values[i].data(), floats * sizeof(float));
    }
    return absl::OkStatus();
  }

  const Table& table_;
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace

ContenderOr NewPlainRocksDb(const Table& table, const std::string& folder, uint64_t memory_bytes) {
  auto contender = std::make_unique<PlainRocksDb>(table);
  RETURN_IF_ERROR(contender->Fill(folder, memory_bytes));
  return contender;
}

}  // namespace embank::bench
