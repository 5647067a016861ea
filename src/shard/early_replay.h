// Replays a shard's journal while another server still owns the shard, so that a failover or a move
// has little left to do while calls wait.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "src/shard/journal_reading.h"
#include "src/shard/shard.h"

namespace embank {

// Unless it is empty, it has the shard's working copy open and its rows in the cache. It serves no
// call, and changes nothing on the drives or in the catalog. Not thread-safe.
class EarlyReplay {
 public:
  bool empty() const { return !shard_; }

  // Opens the working copy, which must just have been checked out from `manifest`, the snapshot of
  // that name. `span` is the only one that follows it. The object must be empty.
  absl::Status Start(const ShardContext& context, const ShardAddress& address, std::string snapshot,
                     const stored::SnapshotManifest& manifest, const JournalSpan& span,
                     Shard::NamespaceInfo namespace_info);

  // Replays the entries that have been written since the last call, with one reading of each
  // journal. None of `replays` may be empty. One whose replay fails is left empty.
  static void CatchUp(const ShardContext& context, std::span<EarlyReplay* const> replays);

  // Whether it is of use to a shard that is to be recovered from these.
  bool Fits(const std::string& snapshot, const std::vector<JournalSpan>& spans) const;

  // Both leave it empty. Finish returns the shard and how far it has got, if it Fits, and otherwise
  // closes it. The caller of Abandon has to close the shard.
  std::pair<std::shared_ptr<Shard>, SpanProgress> Finish(const std::string& snapshot,
                                                         const std::vector<JournalSpan>& spans);
  std::shared_ptr<Shard> Abandon();

 private:
  void Close();

  std::shared_ptr<Shard> shard_;
  std::string snapshot_;
  JournalSpan span_;
  SpanProgress progress_;
  Shard::NamespaceInfo namespace_info_;
};

}  // namespace embank
