#include "src/operations/routing.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/store/sharing.h"
#include "src/table/in_doubt.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr uint64_t kRoutingBytesPerId = 64;
// A row may be held as fetched, as cached, and as copied for a write-back in progress.
constexpr uint64_t kCopiesOfARow = 3;

absl::Status CheckCount(absl::string_view things, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the message has %d %s, and the limit is %d; split the call", count, things, limit));
}

}  // namespace

uint64_t WorkingBytes(const Namespace& space, const Table& table, size_t ids) {
  const uint64_t at_once =
      std::min(ids, MostThreadsFor(kMaxIdsPerMessage) * 2 * ids / space.shard_count() + 1);
  const uint64_t row_bytes = 2 * sizeof(Row) + table.floats_per_row() * sizeof(float);
  // A table that a shard has not cached yet starts with a small page of rows and one of index.
  return 2 * PagePool::kLeastBytes * MostThreadsFor(kMaxIdsPerMessage) + ids * kRoutingBytesPerId +
         at_once * kCopiesOfARow * row_bytes;
}

absl::Status CheckIdCount(size_t ids) { return CheckCount("ids", ids, kMaxIdsPerMessage); }

absl::Status CheckFeatureCount(size_t features) {
  return CheckCount("features", features, kMaxFeaturesPerMessage);
}

absl::StatusOr<std::vector<bool>> ShardsIn(const Namespace& space, const v1::ShardSet& set) {
  const uint32_t count = space.shard_count();
  std::vector<bool> chosen(count, set.indexes().empty());
  if (set.shards() == 0 && set.indexes().empty()) return chosen;
  if (set.shards() != count || set.indexes().empty() || std::ranges::max(set.indexes()) >= count) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the call is for %d of %d shards, and namespace '%s' has the shards 0 to "
                        "%d; get its map again",
                        set.indexes_size(), set.shards(), space.name(), count - 1));
  }
  for (const uint32_t index : set.indexes()) chosen[index] = true;
  return chosen;
}

ShardOrder::ShardOrder(std::span<const int64_t> ids, uint32_t shards)
    : places_(ids.size()), starts_(shards + 1) {
  std::vector<uint32_t> owners(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) ++starts_[(owners[i] = ShardOf(ids[i], shards)) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<uint32_t> next = starts_;
  for (uint32_t i = 0; i < ids.size(); ++i) places_[next[owners[i]]++] = i;
}

void ReadSet::Add(const Table& table, const RowRead& read) {
  std::ranges::fill(read.found, 1);
  Sorted& sorted = sorted_.emplace_back(&table, ShardOrder(read.ids, space_.shard_count()),
                                        std::vector<int64_t>(read.ids.size()));
  std::ranges::transform(sorted.order.places(), sorted.ids.begin(),
                         [&](uint32_t place) { return read.ids[place]; });
  for (const uint32_t shard : space_.all_shards()) {
    const std::span<const uint32_t> places = sorted.order.of(shard);
    if (places.empty()) continue;
    RowRead& share = reads_.emplace_back(shard, &table, read).rows;
    share.ids = std::span(sorted.ids).subspan(sorted.order.start(shard), places.size());
    share.places = places;
  }
}

absl::StatusOr<bool> ReadSet::Run() {
  std::ranges::sort(reads_, {}, &Owner::Read::shard);
  std::vector<uint32_t> shards;
  for (const Owner::Read& read : reads_) {
    if (shards.empty() || shards.back() != read.shard) shards.push_back(read.shard);
  }
  const absl::StatusOr<bool> forwarded =
      space_.VisitOwners(shards, [&](Owner& owner, Owner::Shards own) {
        if (own.size() == shards.size()) return owner.ReadRows(reads_);
        std::vector<Owner::Read> some;
        std::ranges::copy_if(reads_, std::back_inserter(some), [&](const Owner::Read& read) {
          return std::ranges::binary_search(own, read.shard);
        });
        return owner.ReadRows(some);
      });
  // A shard that has just dropped a table returns initial values for it, so the tables are checked
  // again after the read.
  const std::shared_ptr<const TableSet> tables = space_.tables();
  RETURN_IF_ERROR(tables->gone());
  for (const Sorted& sorted : sorted_) {
    if (tables->Numbered(sorted.table->number())) continue;
    const std::string label = TableLabel(sorted.table->name());
    return tables->Named(sorted.table->name())
               ? absl::UnavailableError(label + " was replaced during the call; try again")
               : absl::NotFoundError(label + " was dropped during the call");
  }
  RETURN_IF_ERROR(forwarded.status());
  return *forwarded;
}

ChangeSet::ChangeSet(const Namespace& space, std::optional<RequestId> request,
                     std::optional<int64_t> step)
    : request_(request), space_(space) {
  Change change{.step = step};
  if (request) change.requests = {*request};
  for (const uint32_t shard : space.all_shards()) writes_.push_back({shard, change});
}

void ChangeSet::StartPart(const Change::Part& model, std::span<const int64_t> ids) {
  std::vector<size_t> counts(space_.shard_count());
  for (const int64_t id : ids) ++counts[ShardOf(id, space_.shard_count())];
  for (uint32_t shard = 0; shard < counts.size(); ++shard) {
    if (counts[shard] == 0) continue;
    Change::Part& part = writes_[shard].change.parts.emplace_back(model);
    part.ids.reserve(counts[shard]);
    part.values.reserve(counts[shard] * part.floats_per_id());
  }
}

absl::Status ChangeSet::SettleEarlierRequests() const {
  if (!request_) return absl::OkStatus();
  const RequestId own = *request_;
  return space_.SettleUpdates([&](const TransactionId& id) {
    return std::ranges::any_of(id.requests, [&](const RequestId& other) {
      return other.writer == own.writer && other.sequence < own.sequence;
    });
  });
}

std::vector<Owner::Write> ChangeSet::TakeWrites(Owner::Shards shards) {
  std::vector<Owner::Write> writes;
  for (const uint32_t shard : shards) writes.push_back(std::move(writes_[shard]));
  return writes;
}

absl::StatusOr<ChangeSet::Outcome> ChangeSet::Prepare(
    Owner::Shards shards, const std::optional<Change::Transaction>& transaction,
    const std::optional<ReplicaInfo>& replica_info) && {
  RETURN_IF_ERROR(SettleEarlierRequests());
  for (const uint32_t shard : shards) writes_[shard].change.transaction = transaction;
  Outcome outcome;
  const auto prepare = [&](Owner& owner, Owner::Shards own) {
    return replica_info ? owner.JoinRound(*replica_info, TakeWrites(own))
                        : owner.Prepare(TakeWrites(own));
  };
  ASSIGN_OR_RETURN(outcome.votes, space_.Poll(shards, prepare, &outcome.forwarded));
  if (!outcome.votes.forgotten) return outcome;
  absl::Status expired = WriterHasExpired(request_.value_or(RequestId()));
  if (!outcome.votes.applied) return expired;
  // After Aborted the client would send the update again under a new writer.
  return MarkInDoubt(absl::FailedPreconditionError(
      absl::StrCat(expired.message(), " (an earlier attempt at the call has taken effect)")));
}

std::vector<uint32_t> ChangeSet::ShardsWithParts() const {
  std::vector<uint32_t> shards;
  std::ranges::copy_if(space_.all_shards(), std::back_inserter(shards), [&](uint32_t shard) {
    return writes_[shard].make_parts || !writes_[shard].change.parts.empty();
  });
  return shards;
}

absl::Status ChangeSet::ApplyWithoutWaiting() && {
  RETURN_IF_ERROR(SettleEarlierRequests());
  return space_.local().ApplyWithoutWaiting(TakeWrites(ShardsWithParts()));
}

absl::StatusOr<ChangeSet::Outcome> ChangeSet::Apply() && {
  RETURN_IF_ERROR(SettleEarlierRequests());
  const std::vector<uint32_t> shards = ShardsWithParts();
  std::atomic<int64_t> evicted = 0;
  std::atomic<bool> reached = false;
  std::atomic<bool> landed = false;
  const absl::StatusOr<bool> forwarded =
      space_.VisitOwners(shards, [&](Owner& owner, Owner::Shards own) {
        const absl::StatusOr<int64_t> applied = owner.Apply(TakeWrites(own));
        if (!absl::IsAborted(applied.status())) reached = true;
        if (applied.ok()) landed = true;
        evicted += applied.value_or(0);
        return applied.status();
      });
  // These codes normally mean that nothing was applied, and after Aborted the client resends the
  // whole load under a new writer. That is not safe if another server may have applied its part.
  if ((absl::IsAborted(forwarded.status()) && reached) ||
      (absl::IsFailedPrecondition(forwarded.status()) && landed)) {
    return MarkInDoubt(absl::FailedPreconditionError(absl::StrCat(
        forwarded.status().message(), " (the call may have reached some shards and not others)")));
  }
  RETURN_IF_ERROR(forwarded.status());
  return Outcome{evicted, *forwarded};
}

}  // namespace embank
