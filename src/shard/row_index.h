// The hash index of a RowMap: from an id to the place of its row, in 8 bytes for each bucket.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>

#include "src/shard/page_pool.h"
#include "src/table/partition.h"

namespace embank {

// The location of a row in a RowMap's pages.
struct RowSlot {
  static constexpr int kPlaceBits = 12;

  size_t page = 0;
  size_t place = 0;  // In the page.

  bool operator==(const RowSlot&) const = default;
};

// The index is probed linearly. An id's first bucket, its *home*, is computed from all 64 bits of
// its hash, so no field of a bucket has to grow with the number of buckets. Only tests change the
// template arguments: 32 bits can number the pages of 256 TiB, which is the whole address space of
// a process, and fewer bits for the tag or the probes only make the index slower.
//
// The index holds no ids, so some methods take `id_in`, which returns the id of the row in a slot.
// All methods but Reset, bytes and buckets need some buckets. Const methods may run
// concurrently.
template <int kPageBits = 32, int kTagBits = 14, int kProbeBits = 6>
class RowIndex {
 public:
  explicit RowIndex(PagePool& pool) : pages_(pool) {}

  // Forgets all ids, and frees the old memory before it takes the new. `bytes` is whole pages, or a
  // size of block that the pool has.
  void Reset(size_t bytes) {
    pages_.Clear();
    const size_t block_bytes = std::min(bytes, PagePool::kPageBytes);
    while (pages_.bytes() < bytes) std::memset(pages_.Add(block_bytes), 0, block_bytes);
  }

  size_t bytes() const { return pages_.bytes(); }
  size_t buckets() const { return pages_.bytes() / sizeof(Bucket); }

  // Where the search for an id begins, and what it looks for. Valid until the next Reset.
  struct Search {
    size_t home;
    uint64_t tag;
  };
  Search SearchFor(int64_t id) const {
    const uint64_t hash = MixId(id);
    // The tag comes from the middle of the hash, because the ids of one shard share its lowest
    // bits, and the ids with the same home share its highest bits.
    return {static_cast<size_t>((__uint128_t{hash} * buckets()) >> 64), hash >> 8 & kMostTag};
  }

  // GCC removes calls to a function that only prefetches, unless the function is inlined first.
  [[gnu::always_inline]] void Prefetch(Search search) const {
    __builtin_prefetch(&At(search.home));
    __builtin_prefetch(&At(std::min(search.home + kUsualProbes, buckets() - 1)));
  }

  // Matches on the tag alone. Returns the slot of the first match, which for an id in the index is
  // nearly always its own. nullopt means that the id is certainly absent.
  std::optional<RowSlot> Guess(Search search) const {
    return SlotIn(At(Probe(search, [](RowSlot) { return true; })));
  }

  std::optional<RowSlot> Find(int64_t id, auto id_in) const {
    return SlotIn(At(Probe(SearchFor(id), [&](RowSlot slot) { return id_in(slot) == id; })));
  }

  // The id must not be in the index yet, and more than one bucket must be empty.
  void Add(int64_t id, RowSlot slot) {
    const Search search = SearchFor(id);
    size_t index = search.home;
    size_t probes = 1;
    for (; At(index).probes != 0; index = After(index)) ++probes;
    At(index) = MakeBucket(search.tag, probes, slot);
  }

  void Move(int64_t id, RowSlot from, RowSlot to) {
    Bucket& bucket = At(IndexOf(id, from));
    bucket = MakeBucket(bucket.tag, bucket.probes, to);
  }

  void Remove(int64_t id, RowSlot slot, auto id_in) {
    // Backward-shift deletion: moves up each later bucket whose search would stop at the hole.
    size_t hole = IndexOf(id, slot);
    for (size_t index = After(hole); At(index).probes != 0; index = After(index)) {
      const Bucket bucket = At(index);
      const size_t probes = bucket.probes < kMostProbes
                                ? size_t{bucket.probes}
                                : Distance(SearchFor(id_in(bucket.slot())).home, index) + 1;
      if (const size_t gap = Distance(hole, index); probes > gap) {
        At(hole) = MakeBucket(bucket.tag, probes - gap, bucket.slot());
        hole = index;
      }
    }
    At(hole) = {};
  }

 private:
  struct Bucket {
    // Some bits of the hash, so that a search seldom has to read a row with a different id.
    uint64_t tag : kTagBits;
    // How many buckets a search visits to get here, up to kMostProbes. Zero if this one is empty.
    uint64_t probes : kProbeBits;
    uint64_t place : RowSlot::kPlaceBits;
    uint64_t page : kPageBits;

    RowSlot slot() const { return {page, place}; }
  };
  static_assert(sizeof(Bucket) == sizeof(uint64_t));

  static constexpr size_t kBucketsPerPage = PagePool::kPageBytes / sizeof(Bucket);
  static constexpr uint64_t kMostTag = (uint64_t{1} << kTagBits) - 1;
  static constexpr size_t kMostProbes = (size_t{1} << kProbeBits) - 1;
  static constexpr size_t kUsualProbes = 3;

  // A page number that does not fit in its field is treated as running out of memory.
  static Bucket MakeBucket(uint64_t tag, size_t probes, RowSlot slot) {
    if (slot.page >> kPageBits != 0) throw std::bad_alloc();
    return {tag, std::min(probes, kMostProbes), slot.place, slot.page};
  }
  static std::optional<RowSlot> SlotIn(Bucket bucket) {
    return bucket.probes == 0 ? std::nullopt : std::optional(bucket.slot());
  }

  Bucket& At(size_t index) const {
    auto* page = reinterpret_cast<Bucket*>(pages_[index / kBucketsPerPage]);
    return page[index % kBucketsPerPage];
  }
  size_t After(size_t index) const { return index + 1 == buckets() ? 0 : index + 1; }
  size_t Distance(size_t from, size_t to) const {
    return to >= from ? to - from : to + buckets() - from;
  }

  // The first bucket with the tag whose slot `matches`, or else the empty one that ends the search.
  size_t Probe(Search search, auto matches) const {
    for (size_t index = search.home;; index = After(index)) {
      const Bucket bucket = At(index);
      if (bucket.probes == 0 || (bucket.tag == search.tag && matches(bucket.slot()))) return index;
    }
  }
  size_t IndexOf(int64_t id, RowSlot slot) const {
    return Probe(SearchFor(id), [&](RowSlot other) { return other == slot; });
  }

  PageList pages_;
};

}  // namespace embank
