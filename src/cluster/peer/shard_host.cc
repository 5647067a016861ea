#include "src/cluster/peer/shard_host.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.pb.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Request = peer::ShardRequest;
using Response = peer::ShardResponse;
using Sender = absl::FunctionRef<bool(const Response&)>;

// The memory that is reserved for a scan or a sample.
constexpr uint64_t kListingBytes = 8 * kMiB;

absl::Status Malformed() {
  return absl::InvalidArgumentError(
      "a peer's request is malformed; run the same release on all servers");
}

absl::StatusOr<Response> WithVotes(const absl::StatusOr<Votes>& votes) {
  RETURN_IF_ERROR(votes.status());
  Response response;
  Response::Votes& sent = *response.mutable_votes();
  sent.set_applied(votes->applied);
  sent.set_refused(votes->refused);
  sent.set_missing(votes->missing);
  sent.set_forgotten(votes->forgotten);
  sent.set_digest(votes->digest);
  return response;
}

// One request on the shards of one namespace.
class ShardCall {
 public:
  ShardCall(const Store& store, const Namespace& space, const Request& request, Sender send)
      : store_(store),
        space_(space),
        owner_(space.local()),
        request_(request),
        send_(send),
        shards_(request.shards().data(), request.shards_size()),
        payload_(request.payload()) {}

  absl::StatusOr<Response> Run() {
    switch (request_.method()) {
      case Request::READ:
        return Read();
      case Request::APPLY:
      case Request::APPLY_IN_ROUND:
      case Request::PREPARE:
        return Apply();
      case Request::COMMIT:
      case Request::QUERY:
      case Request::QUERY_OR_REFUSE:
        return Vote();
      case Request::SCAN:
        return Scan();
      case Request::SAMPLE:
        return Sample();
      case Request::FACTS:
        return Facts();
      case Request::NOTE_STEPS:
        return NoteSteps();
      case Request::VERSIONS:
      case Request::DURABLE_VERSIONS:
        return Versions();
      case Request::COMPACT:
        space_.ForgetDroppedTables();
        RETURN_IF_ERROR(owner_.Compact(shards_));
        return Response();
      case Request::SYNC:
        RETURN_IF_ERROR(owner_.Sync(shards_));
        return Response();
      case Request::AWAIT_SNAPSHOTS:
        RETURN_IF_ERROR(owner_.AwaitSnapshots(shards_));
        return Response();
      case Request::HOLD:
        return Hold();
      case Request::RELEASE:
        RETURN_IF_ERROR(owner_.Release(request_.ticket()));
        return Response();
      case Request::CAPTURE:
        return Capture();
      default:
        return Malformed();
    }
  }

 private:
  // A shard that has just dropped a table finds it empty, so reads call this again at their end.
  absl::StatusOr<std::shared_ptr<const Table>> TableOf(uint32_t number) const {
    if (std::shared_ptr<const Table> table = space_.tables()->Numbered(number)) return table;
    return absl::UnavailableError(
        "a table of the call has just been created or dropped; try again");
  }

  absl::StatusOr<absl::string_view> Take(const Request::Item& item) {
    if (item.bytes() > payload_.size()) return Malformed();
    const absl::string_view taken = payload_.substr(0, item.bytes());
    payload_.remove_prefix(taken.size());
    return taken;
  }

  bool SendProgress(Response::News news) const {
    Response response;
    response.set_news(news);
    return send_(response);
  }

  absl::StatusOr<Response> Read() {
    Response response;
    for (const Request::Item& item : request_.items()) {
      ASSIGN_OR_RETURN(const auto table, TableOf(item.table()));
      ASSIGN_OR_RETURN(const absl::string_view bytes, Take(item));
      const std::string id_bytes(bytes);
      RowRead read{static_cast<RowRead::Kind>(item.kind()), AsNumbers<int64_t>(id_bytes)};
      std::vector<uint32_t> places(read.ids.size());
      std::iota(places.begin(), places.end(), 0);
      std::vector<float> rows(places.size() * read.FloatsPerRow(*table));
      std::vector<uint8_t> found(item.found() ? places.size() : 0, 1);
      std::vector<uint32_t> counts(item.counts() ? places.size() : 0);
      RETURN_IF_ERROR(owner_.ReadRows(
          {{{item.shard(), table.get(), {read.kind, read.ids, places, rows, found, counts}}}}));
      RETURN_IF_ERROR(TableOf(item.table()).status());
      absl::StrAppend(response.mutable_data(), AsBytes(rows), AsBytes(found), AsBytes(counts));
    }
    return response;
  }

  absl::StatusOr<Response> Apply() {
    const bool in_round = request_.method() == Request::APPLY_IN_ROUND;
    const bool prepares = request_.method() == Request::PREPARE;
    std::vector<Owner::Write> writes;
    for (const Request::Item& item : request_.items()) {
      ASSIGN_OR_RETURN(const absl::string_view record, Take(item));
      ASSIGN_OR_RETURN(Change change,
                       DecodeChange(record, [&](uint32_t number, const std::string&) {
                         return TableOf(number);
                       }));
      if (in_round ? change.requests.size() != 1 : change.transaction.has_value() != prepares)
        return Malformed();
      writes.push_back({item.shard(), std::move(change)});
    }
    RETURN_IF_ERROR(store_.CheckWritable(request_.payload().size()));
    if (prepares) return WithVotes(owner_.Prepare(std::move(writes)));
    if (in_round) {
      const v1::Replica& replica = request_.replica();
      return WithVotes(owner_.JoinRound(
          {replica.index(), replica.count(), replica.reduction() == v1::Replica::MEAN,
           absl::Seconds(replica.patience_seconds()),
           [&] { return !SendProgress(Response::WAITING); }, replica.job(), replica.process()},
          std::move(writes)));
    }
    ASSIGN_OR_RETURN(const int64_t evicted, owner_.Apply(std::move(writes)));
    Response response;
    response.set_number(evicted);
    return response;
  }

  absl::StatusOr<Response> Vote() {
    const TransactionId id = TransactionId::Of(request_.transaction());
    if (id.requests.empty()) return Malformed();
    return WithVotes(
        request_.method() == Request::COMMIT
            ? owner_.Commit(shards_, id.requests.front())
            : owner_.Query(shards_, id, request_.method() == Request::QUERY_OR_REFUSE));
  }

  absl::StatusOr<Response> Hold() {
    ASSIGN_OR_RETURN(const uint64_t ticket, owner_.Hold(shards_));
    Response response;
    response.set_ticket(ticket);
    return response;
  }

  absl::StatusOr<Response> Scan() {
    const Request::Scan& asked = request_.scan();
    if (shards_.size() != 1 || asked.kind() >= kRowKinds.size() || asked.limit() == 0 ||
        asked.limit() > kMaxIdsPerMessage)
      return Malformed();
    ASSIGN_OR_RETURN(const auto table, TableOf(request_.table()));
    RowScan scan{static_cast<RowKind>(asked.kind()), asked.first(), asked.limit()};
    if (asked.has_changed_after()) scan.changed_after = asked.changed_after();
    ASSIGN_OR_RETURN(const ScannedRows scanned,
                     owner_.Scan(shards_[0], *table, scan, {asked.step(), asked.before()}));
    RETURN_IF_ERROR(TableOf(request_.table()).status());
    Response response;
    response.set_data(std::string(AsBytes(scanned.entries)));
    response.set_number(scanned.last);
    return response;
  }

  absl::StatusOr<Response> Sample() {
    const v1::SampleRequest& asked = request_.sample();
    if (static_cast<size_t>(asked.draws()) > kMaxIdsPerMessage) return Malformed();
    ASSIGN_OR_RETURN(const auto table, TableOf(request_.table()));
    ASSIGN_OR_RETURN(
        const Sampler::Result result,
        owner_.Sample(shards_, *table,
                      {static_cast<size_t>(asked.draws()), asked.power(), asked.seed()}));
    Response response;
    AppendNumber(*response.mutable_data(), result.total);
    absl::StrAppend(response.mutable_data(), AsBytes(result.draws));
    return response;
  }

  absl::StatusOr<Response> Facts() {
    ASSIGN_OR_RETURN(const Owner::FactsByTable all, owner_.Facts(shards_));
    Response response;
    for (const auto& [number, facts] : all) {
      stored::TableState& state = *response.add_tables();
      state.set_table(number);
      facts.Save(state);
    }
    return response;
  }

  absl::StatusOr<Response> NoteSteps() {
    std::map<uint32_t, int64_t> steps;
    for (const stored::TableState& table : request_.tables()) steps[table.table()] = table.step();
    RETURN_IF_ERROR(owner_.NoteSteps(steps));
    return Response();
  }

  absl::StatusOr<Response> Versions() {
    ASSIGN_OR_RETURN(const auto table, TableOf(request_.table()));
    ASSIGN_OR_RETURN(
        const std::vector<ShardVersion> versions,
        owner_.Versions(shards_, *table, request_.method() == Request::DURABLE_VERSIONS));
    RETURN_IF_ERROR(TableOf(request_.table()).status());
    Response response;
    response.set_data(std::string(AsBytes(versions)));
    return response;
  }

  absl::StatusOr<Response> Capture() {
    ASSIGN_OR_RETURN(const auto all, owner_.Capture(
                                         shards_, request_.ticket(), request_.turn(),
                                         [&] { SendProgress(Response::CUT); },
                                         [&] { SendProgress(Response::STORED); }));
    Response response;
    for (const Shard::Pinned& pinned : all) {
      Response::Snapshot& snapshot = *response.add_snapshots();
      snapshot.set_manifest(pinned.manifest);
      snapshot.set_rows(pinned.rows);
      snapshot.set_bytes(pinned.bytes);
    }
    return response;
  }

  const Store& store_;
  const Namespace& space_;
  Owner& owner_;
  const Request& request_;
  const Sender send_;
  const Owner::Shards shards_;
  absl::string_view payload_;  // What no item has taken yet.
};

absl::StatusOr<std::shared_ptr<Namespace>> NamespaceOf(const Store& store, const Request& request) {
  ASSIGN_OR_RETURN(auto space, store.Find(request.namespace_(), 0));
  if (space && space->uid() == request.uid() && space->generation() == request.generation())
    return space;
  return absl::UnavailableError(
      absl::StrFormat("namespace '%s' has just been created, restored or dropped; try again",
                      request.namespace_()));
}

}  // namespace

uint64_t MemoryBytesFor(const Store& store, const Request& request) {
  if (request.method() == Request::SCAN || request.method() == Request::SAMPLE)
    return kListingBytes;
  // The payload is held as it arrives, as decoded, and as rows.
  uint64_t bytes = 4 * request.payload_bytes();
  const absl::StatusOr<std::shared_ptr<Namespace>> space = NamespaceOf(store, request);
  if (request.method() != Request::READ || !space.ok()) return bytes;
  const std::shared_ptr<const TableSet> tables = (*space)->tables();
  for (const Request::Item& item : request.items()) {
    if (const auto table = tables->Numbered(item.table()))
      bytes += 3 * item.bytes() / sizeof(int64_t) * table->floats_per_row() * sizeof(float);
  }
  return bytes;
}

absl::Status ServeShards(const Store& store, const Request& request, Sender send) {
  ASSIGN_OR_RETURN(const auto space, NamespaceOf(store, request));
  const Owner::Shards shards(request.shards().data(), request.shards_size());
  if (std::ranges::adjacent_find(shards, std::greater_equal()) != shards.end() ||
      (!shards.empty() && shards.back() >= space->shard_count()))
    return Malformed();
  if (request.method() == Request::REMOVE_OLD_COPIES) {
    RETURN_IF_ERROR(store.RemoveOldCopies(*space, shards));
    send(Response());
    return absl::OkStatus();
  }
  // This waits for a shard that is being opened here.
  RETURN_IF_ERROR(space
                      ->VisitOwners(shards,
                                    [&](const Owner& owner, Owner::Shards) {
                                      return &owner == &space->local()
                                                 ? absl::OkStatus()
                                                 : absl::UnavailableError(
                                                       "a shard has just moved on; try again");
                                    })
                      .status());
  ASSIGN_OR_RETURN(const Response response, ShardCall(store, *space, request, send).Run());
  send(response);
  return absl::OkStatus();
}

}  // namespace embank
