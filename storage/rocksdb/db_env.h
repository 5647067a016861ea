// How RocksDB reads and syncs its files.

#pragma once

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace embank {

// The usual environment, with three differences:
//   - The blocks of a MultiGet that are not in the page cache are requested from the disk all at
//     once. RocksDB does that only if it was built with io_uring, and Debian's is not.
//   - Reading a file that has shrunk since it was opened is a Corruption. RocksDB 7.8's read-ahead
//     would fail an assertion, and Debian's build keeps those.
//   - Only table files are synced. Every opening writes the others anew from a snapshot, and
//     fetches a table file whose name a loss of power has taken.
rocksdb::Env* DbEnv();

// While it exists, what this thread's iterators read ahead does not stay in the page cache.
class ReadingOnce {
 public:
  ReadingOnce();
  ReadingOnce(const ReadingOnce&) = delete;
  ReadingOnce& operator=(const ReadingOnce&) = delete;
  ~ReadingOnce();
};

}  // namespace embank
