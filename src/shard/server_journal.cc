#include "src/shard/server_journal.h"

#include <algorithm>

#include "embank/stored/catalog.pb.h"
#include "src/shard/journal_registration.h"
#include "storage/base/random.h"

namespace embank {

ServerJournal::ServerJournal(DriveSet& drives, Catalog& catalog, uint64_t id, SyncMode sync)
    : ServerJournal(
          drives, catalog, id, sync,
          drives.policy().is_shared ? NewJournalRegistrar(drives, catalog, id) : nullptr) {}

ServerJournal::ServerJournal(DriveSet& drives, Catalog& catalog, uint64_t id, SyncMode sync,
                             std::shared_ptr<Journal::Registrar> registrar)
    : SharedJournal(drives, JournalPath(id), sync == SyncMode::kAlways, registrar),
      catalog_(catalog),
      id_(id),
      registrar_(std::move(registrar)) {}

std::shared_ptr<SharedJournal::Stream> ServerJournal::OpenStreamOf(std::string key,
                                                                   uint64_t epoch) {
  const MutexLock lock(&mu_);
  return users_.emplace_back(OpenStream(), std::move(key), epoch).stream;
}

JournalSpan ServerJournal::SpanFrom(const Stream& stream, const Cut& cut) const {
  return {.journal = id_,
          .stream = stream.number(),
          .segment = cut.place.segment.number,
          .after = cut.place.after(),
          .syncs_always = syncs_always()};
}

void ServerJournal::EndSpans(std::vector<JournalSpan>& spans) const {
  const MutexLock lock(&mu_);
  for (JournalSpan& span : spans) {
    for (const User& user : users_) {
      if (span.journal == id_ && !span.last && span.stream == user.stream->number())
        span.last = std::max(span.after, EndOf(*user.stream));
    }
  }
}

absl::Status ServerJournal::Confirm() {
  return registrar_ ? registrar_->Confirm() : absl::OkStatus();
}

absl::Status ServerJournal::ReleaseClosedStreams(
    absl::FunctionRef<bool(const std::string&)> is_loaded) {
  std::vector<User> closed;
  {
    const MutexLock lock(&mu_);
    std::ranges::copy_if(users_, std::back_inserter(closed),
                         [&](const User& user) { return IsClosed(*user.stream); });
  }
  if (closed.empty() && !has_spares()) return absl::OkStatus();
  for (const User& user : closed) {
    ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog_.Get(user.key));
    ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
    // An entry may also be missing or changed because etcd has lost its data.
    RETURN_IF_ERROR(Confirm());
    const bool is_named = std::ranges::any_of(record.spans(), [&](const stored::JournalSpan& one) {
      return one.journal() == id_ && one.stream() == user.stream->number();
    });
    // Until the next claim, a commit of this epoch that has reported a failure may yet add a span.
    if (is_named || (entry.revision == 0 ? is_loaded(user.key) : record.epoch() <= user.epoch)) {
      RETURN_IF_ERROR(Shorten(*user.stream));
      continue;
    }
    RETURN_IF_ERROR(Release(*user.stream));
    const MutexLock lock(&mu_);
    std::erase_if(users_, [&](const User& other) { return other.stream == user.stream; });
  }
  return Trim();
}

absl::StatusOr<std::shared_ptr<ServerJournal>> JournalKeeper::JournalOf(uint64_t session) {
  std::shared_ptr<ServerJournal> former;  // Destroying it may wait for a write.
  const MutexLock lock(&mu_);
  if (session != session_() || (session == 0 && drives_.policy().is_shared))
    return absl::AbortedError("this server's session has ended");
  if (!journal_ || journal_session_ != session) {
    journal_session_ = session;
    former = std::exchange(
        journal_, std::make_shared<ServerJournal>(
                      drives_, catalog_, session != 0 ? session : RandomBits() | 1, sync_));
  }
  return journal_;
}

std::shared_ptr<ServerJournal> JournalKeeper::current() const {
  const ReaderMutexLock lock(&mu_);
  return journal_session_ == session_() ? journal_ : nullptr;
}

}  // namespace embank
