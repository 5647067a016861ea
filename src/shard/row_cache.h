// One table's cached rows in one shard: which are dirty, which are worth keeping, and what a
// write-back in progress must see.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "src/shard/row_map.h"

namespace embank {

// A write-back *freezes* the dirty rows, reads them, and *thaws* them. Freezing takes constant
// time: a frozen row is copied only if it changes before the write-back has read it. A row can be
// evicted only while it is neither dirty nor frozen.
//
// Not thread-safe, but const methods and Touch may run concurrently. Beside rows(), Find, size and
// Touch, so may one ReadFrozen or Thaw: of a row, those change only its dirty bits.
class RowCache {
 public:
  // A deque, because a growing vector would briefly need three times the memory.
  using Ids = std::deque<int64_t>;

  RowCache(PagePool& pool, size_t floats_per_row)
      : rows_(pool, floats_per_row), frozen_copies_(pool, floats_per_row) {}

  const RowMap& rows() const { return rows_; }

  // Adds a clean row; see RowMap::Insert.
  Row* Insert(int64_t id) { return rows_.Insert(id); }

  // The row of an id, unless it is erased or not cached.
  Row* Find(int64_t id) const {
    Row* row = rows_.Find(id);
    return row != nullptr && !row->erased ? row : nullptr;
  }

  // Adds a dirty row that does not exist, with a new header and arbitrary values.
  Row& Create(int64_t id);

  // Leaves a dirty placeholder that says that the row is gone.
  void Erase(Row& row);

  // The cached rows, without the placeholders.
  size_t size() const { return rows_.size() - erased_rows_; }

  // Notes a use. Rows enter cold, so a scan displaces other cold rows and not those in use.
  static void Touch(Row& row);

  // To be called before a row is changed.
  void MarkDirty(Row& row);

  // Of the rows that changed since the last Freeze.
  bool has_dirty_rows() const { return !dirty_ids_ || !dirty_ids_->empty(); }
  // After the first, and until the next Freeze, the second has their ids however many they are.
  void KeepDirtyIds();
  const Ids& dirty_ids() const { return *dirty_ids_; }

  // Freezes the dirty rows. Those of the last Freeze have been thawed. Returns their ids, or none
  // if they are so many that ListFrozen has to find them.
  Ids Freeze();

  // Adds the ids of the frozen rows among the `count` positions below `end`, and returns the next
  // end. From the highest end down to zero that yields all, some twice, whatever happens between.
  size_t ListFrozen(size_t end, size_t count, Ids& ids) const;

  // Appends the stored form that these rows had at the Freeze, and returns which were erased. Ids
  // ascend, across calls too.
  std::vector<bool> ReadFrozen(std::span<const int64_t> ids, std::string& values);

  // Ends the write-back of these rows. Unless they were `written`, they are dirty again.
  void Thaw(std::span<const int64_t> ids, bool written);

  // Moves a clock hand over a small share of the rows, cooling those in use and evicting the
  // cold, clean ones. Moves other rows in memory.
  void Sweep();

  // The memory taken, and the share of it that eviction could free without a write-back.
  size_t bytes() const { return rows_.bytes() + frozen_copies_.bytes(); }
  size_t clean_bytes() const;
  // What a write-back of everything unwritten would store.
  size_t unwritten_bytes() const { return unwritten_rows_ * Row::StoredBytes(floats()); }

 private:
  size_t floats() const { return rows_.floats_per_row(); }
  uint8_t frozen_bit() const { return dirty_bit_ ^ 3; }

  RowMap rows_;
  RowMap frozen_copies_;
  // Given up once many rows are dirty, when looking at all costs little more and takes no memory.
  std::optional<Ids> dirty_ids_ = Ids();
  bool keeps_dirty_ids_ = false;
  uint8_t dirty_bit_ = 1;       // Row::dirty has two bits, which swap roles at each Freeze.
  size_t unwritten_rows_ = 0;   // Dirty, frozen or both.
  int64_t next_unread_id_ = 0;  // Frozen rows below this id have been read.
  size_t erased_rows_ = 0;
  size_t hand_ = 0;
};

}  // namespace embank
