#include "src/shard/row_cache.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>
#include "storage/base/invariant.h"

namespace embank {
namespace {

// A new row survives one pass of the CLOCK sweep, and each use adds two more passes.
constexpr int kHeatPerUse = 2;
constexpr int kMostHeat = 7;
// A full pass takes this many sweeps whatever the table's size, so all rows age at the same rate.
constexpr size_t kSweepsPerTurn = 256;
constexpr size_t kIdsAlwaysListed = 64;
constexpr size_t kRowsPerListedId = 16;

}  // namespace

void RowCache::Touch(Row& row) {
  const std::atomic_ref<uint8_t> heat(row.heat);
  const uint8_t now = heat.load(std::memory_order_relaxed);
  if (now < kMostHeat)
    heat.store(std::min(now + kHeatPerUse, kMostHeat), std::memory_order_relaxed);
}

void RowCache::MarkDirty(Row& row) {
  if ((row.dirty & dirty_bit_) != 0) {
    // The first change does not count as a use, because the lookup of the same training step has
    // already been counted.
    Touch(row);
    return;
  }
  if (row.dirty == 0) {
    ++unwritten_rows_;
  } else if (row.id >= next_unread_id_) {
    Row& copy = *frozen_copies_.Insert(row.id);
    copy.erased = row.erased;
    std::memcpy(copy.stored(), row.stored(), Row::StoredBytes(words()));
  }
  row.dirty |= dirty_bit_;
  if (!dirty_ids_) return;
  dirty_ids_->push_back(row.id);
  if (!keeps_dirty_ids_ &&
      dirty_ids_->size() > std::max(kIdsAlwaysListed, rows_.size() / kRowsPerListedId))
    dirty_ids_.reset();
}

size_t RowCache::MarkRunDirty(size_t end, size_t count) {
  if (is_wholly_unwritten()) return 0;
  for (end = std::min(end, rows_.size()); end > 0 && count > 0; --count) {
    if (Row& row = *rows_.At(--end); row.dirty == 0) MarkDirty(row);
  }
  return end;
}

void RowCache::KeepDirtyIds() {
  keeps_dirty_ids_ = true;
  if (dirty_ids_) return;
  dirty_ids_.emplace().reserve(unwritten_rows_);
  for (size_t position = 0; position < rows_.size(); ++position) {
    if (const Row& row = *rows_.At(position); (row.dirty & dirty_bit_) != 0)
      dirty_ids_->push_back(row.id);
  }
}

Row& RowCache::Create(int64_t id) {
  Row* row = erased_rows_ > 0 ? rows_.Find(id) : nullptr;
  if (row == nullptr) row = rows_.Insert(id);
  MarkDirty(*row);
  if (std::exchange(row->erased, false)) --erased_rows_;
  row->count = 0;
  row->last_step = Row::kNoStep;
  row->version = 0;
  row->is_late = 0;
  return *row;
}

void RowCache::Erase(Row& row) {
  MarkDirty(row);
  row.erased = true;
  row.heat = 0;
  ++erased_rows_;
}

RowCache::Ids RowCache::Freeze() {
  EMBANK_INVARIANT(unwritten_rows_ <= rows_.size() && erased_rows_ <= rows_.size(), unwritten_rows_,
                   " unwritten and ", erased_rows_, " erased rows among ", rows_.size());
  dirty_bit_ = frozen_bit();
  keeps_dirty_ids_ = false;
  next_unread_id_ = std::numeric_limits<int64_t>::min();
  frozen_copies_.Clear();
  Ids ids = std::exchange(dirty_ids_, Ids()).value_or(Ids());
  ids.reserve(unwritten_rows_);
  return ids;
}

size_t RowCache::ListFrozen(size_t end, size_t count, Ids& ids) const {
  // A row only ever moves to a lower position, so a downward scan misses none.
  for (end = std::min(end, rows_.size()); end > 0 && count > 0; --count) {
    if (const Row& row = *rows_.At(--end); (row.dirty & frozen_bit()) != 0) ids.push_back(row.id);
  }
  return end;
}

std::vector<bool> RowCache::ReadFrozen(std::span<const int64_t> ids, std::string& values) {
  std::vector<Row*> rows(ids.size());
  rows_.GuessAll(ids, rows);
  RowMap::Reader reader(rows_, rows, words());
  std::vector<bool> erased;
  for (const int64_t id : ids) {
    const Row* row = reader.Next(id);
    EMBANK_INVARIANT(row != nullptr && (row->dirty & frozen_bit()) != 0, "row ", id,
                     " was evicted or thawed before it was written back");
    if ((row->dirty & dirty_bit_) != 0) row = frozen_copies_.Find(row->id);
    EMBANK_INVARIANT(row != nullptr, "row ", id, " was changed without a copy for the write-back");
    erased.push_back(row->erased);
    values.append(row->stored(), Row::StoredBytes(words()));
  }
  next_unread_id_ = ids.back();
  return erased;
}

void RowCache::Thaw(std::span<const int64_t> ids, bool written) {
  next_unread_id_ = std::numeric_limits<int64_t>::max();
  frozen_copies_.Clear();
  std::vector<Row*> rows(ids.size());
  rows_.FindAll(ids, rows);
  for (Row* row : rows) {
    EMBANK_INVARIANT(row != nullptr && unwritten_rows_ > 0,
                     "a row was evicted during its write-back");
    row->dirty &= dirty_bit_;
    if (row->dirty != 0) continue;
    --unwritten_rows_;
    if (!written) MarkDirty(*row);
  }
}

void RowCache::Sweep() {
  for (size_t left = rows_.size() / kSweepsPerTurn + 1; left > 0 && rows_.size() > unwritten_rows_;
       --left, ++hand_) {
    if (hand_ >= rows_.size()) hand_ = 0;
    Row& row = *rows_.At(hand_);
    if (row.heat > 0) {
      --row.heat;
    } else if (row.dirty == 0) {
      if (row.erased) --erased_rows_;
      // The newest row moves into this position, which the sweep has just passed. It therefore has
      // a whole pass in which to be used.
      rows_.EraseAt(hand_);
    }
  }
}

size_t RowCache::clean_bytes() const {
  if (rows_.size() == 0) return 0;
  return rows_.bytes() / rows_.size() * (rows_.size() - unwritten_rows_);
}

}  // namespace embank
