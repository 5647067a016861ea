// The journal that a server writes, and what the catalog has to say of it.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "src/shard/journal_span.h"
#include "storage/catalog/catalog.h"
#include "storage/journal/shared_journal.h"

namespace embank {

enum class SyncMode : uint8_t {
  kInterval,  // A change is acknowledged once the operating system has it.
  kAlways,    // A change is acknowledged once the disk has it.
};

// The journal of one start of a single server, or of one session in a cluster. Thread-safe.
class ServerJournal : public SharedJournal {
 public:
  ServerJournal(DriveSet& drives, Catalog& catalog, uint64_t id, SyncMode sync);

  uint64_t id() const { return id_; }

  // Opens the stream of the shard that has this key in the catalog, for one epoch.
  std::shared_ptr<Stream> OpenStreamOf(std::string key, uint64_t epoch) ABSL_LOCKS_EXCLUDED(mu_);

  // The span that begins at a stream's cut.
  JournalSpan SpanFrom(const Stream& stream, const Cut& cut) const;

  // Gives an end to those spans of a closed shard that are in this journal, so that the next owner
  // need not fence it.
  void EndSpans(std::vector<JournalSpan>& spans) const ABSL_LOCKS_EXCLUDED(mu_);

  // As Journal::Registrar::Confirm.
  absl::Status Confirm();

  // Trims what only closed shards have kept, as far as the catalog no longer needs it, and
  // spares that are no longer wanted. `is_loaded` tells whether the server still has the namespace
  // of a shard's key.
  absl::Status ReleaseClosedStreams(absl::FunctionRef<bool(const std::string& key)> is_loaded)
      ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct User {
    std::shared_ptr<Stream> stream;
    std::string key;
    uint64_t epoch = 0;
  };

  ServerJournal(DriveSet& drives, Catalog& catalog, uint64_t id, SyncMode sync,
                std::shared_ptr<Journal::Registrar> registrar);

  Catalog& catalog_;
  const uint64_t id_;
  const std::shared_ptr<Journal::Registrar> registrar_;  // Null on a single server.

  mutable Mutex mu_;
  std::vector<User> users_ ABSL_GUARDED_BY(mu_);
};

// Starts a journal for each session. Thread-safe.
class JournalKeeper {
 public:
  // `session` gives the server's present session. It is zero between two, and on a single server.
  JournalKeeper(DriveSet& drives, Catalog& catalog, SyncMode sync,
                std::function<uint64_t()> session)
      : drives_(drives), catalog_(catalog), sync_(sync), session_(std::move(session)) {}

  // Aborted: that session has ended.
  absl::StatusOr<std::shared_ptr<ServerJournal>> JournalOf(uint64_t session)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Null if the present session has opened no shard.
  std::shared_ptr<ServerJournal> current() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  DriveSet& drives_;
  Catalog& catalog_;
  const SyncMode sync_;
  const std::function<uint64_t()> session_;

  mutable Mutex mu_;
  uint64_t journal_session_ ABSL_GUARDED_BY(mu_) = 0;
  std::shared_ptr<ServerJournal> journal_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
