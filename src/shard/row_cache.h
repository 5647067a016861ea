// One table's cached rows in one shard: which are dirty, which are worth keeping, and what a
// write-back in progress must see.

#pragma once

#include <cstdint>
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
// Not thread-safe, but const methods and Touch may run concurrently. One call of ReadFrozen or Thaw
// may also run concurrently with rows(), Find, size and Touch, because the only field of a row that
// it changes is Row::dirty.
class RowCache {
 public:
  using Ids = std::vector<int64_t>;

  RowCache(PagePool& pool, size_t words_per_row)
      : rows_(pool, words_per_row), frozen_copies_(pool, words_per_row) {}

  const RowMap& rows() const { return rows_; }

  // Adds a clean row; see RowMap::Insert.
  Row* Insert(int64_t id) { return rows_.Insert(id); }

  // The row of an id, unless it is erased or not cached.
  Row* Find(int64_t id) const {
    Row* row = rows_.Find(id);
    return row != nullptr && !row->erased ? row : nullptr;
  }

  // Adds a dirty row for an id that has none, with a new header and arbitrary values.
  Row& Create(int64_t id);

  // Turns the row into a dirty placeholder, so that the next write-back deletes it from RocksDB.
  void Erase(Row& row);

  // The cached rows, without the placeholders.
  size_t size() const { return rows_.size() - erased_rows_; }

  // Records a use of the row. New rows start cold, so a scan evicts other cold rows and not the
  // rows that are in use.
  static void Touch(Row& row);

  // To be called before a row is changed.
  void MarkDirty(Row& row);

  // Marks the rows among the `count` positions below `end` dirty, and returns the `end` for the
  // next call. No write-back may be in progress.
  size_t MarkRunDirty(size_t end, size_t count);
  size_t unwritten_rows() const { return unwritten_rows_; }
  bool is_wholly_unwritten() const { return unwritten_rows_ == rows_.size(); }

  // Whether any row has changed since the last Freeze.
  bool has_dirty_rows() const { return !dirty_ids_ || !dirty_ids_->empty(); }
  // dirty_ids() may be called only between KeepDirtyIds and the next Freeze. At other times the
  // list is discarded if it grows long.
  void KeepDirtyIds();
  const Ids& dirty_ids() const { return *dirty_ids_; }

  // Freezes the dirty rows. The rows of the previous Freeze must have been thawed. Returns the ids
  // of the frozen rows, or an empty list if there were too many to track; ListFrozen then finds
  // them.
  Ids Freeze();

  // Adds to `ids` the frozen rows among the `count` positions below `end`, and returns the `end`
  // for the next call. Calling it from the highest position down to zero finds every frozen row,
  // even if the cache changes between the calls, but may list a row twice.
  size_t ListFrozen(size_t end, size_t count, Ids& ids) const;

  // Appends to `values` the stored form that these rows had at the Freeze, and returns for each
  // whether it was erased. The ids must ascend, also from one call to the next.
  std::vector<bool> ReadFrozen(std::span<const int64_t> ids, std::string& values);

  // Ends the write-back of these rows. Unless they were `written`, they are dirty again.
  void Thaw(std::span<const int64_t> ids, bool written);

  // Advances the CLOCK algorithm over a small fraction of the rows: it lowers the heat of each row,
  // and evicts those that are cold and clean. Eviction moves other rows, so it invalidates
  // pointers.
  void Sweep();

  // The memory in use, and the part of it that eviction could free without a write-back.
  size_t bytes() const { return rows_.bytes() + frozen_copies_.bytes(); }
  size_t clean_bytes() const;
  // What a write-back of everything unwritten would store.
  size_t unwritten_bytes() const { return unwritten_rows_ * Row::StoredBytes(words()); }

 private:
  size_t words() const { return rows_.words_per_row(); }
  uint8_t frozen_bit() const { return dirty_bit_ ^ 3; }

  RowMap rows_;
  RowMap frozen_copies_;
  // Discarded once many rows are dirty, because scanning all rows then costs little more and needs
  // no memory.
  std::optional<Ids> dirty_ids_ = Ids();
  bool keeps_dirty_ids_ = false;
  uint8_t dirty_bit_ = 1;       // Row::dirty has two bits, which swap roles at each Freeze.
  size_t unwritten_rows_ = 0;   // Dirty, frozen or both.
  int64_t next_unread_id_ = 0;  // Frozen rows below this id have been read.
  size_t erased_rows_ = 0;
  // The position at which the next Sweep continues.
  size_t hand_ = 0;
};

}  // namespace embank
