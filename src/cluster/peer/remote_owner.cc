#include "src/cluster/peer/remote_owner.h"

#include <cstring>
#include <deque>

#include "embank/peer/peer.pb.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Request = peer::ShardRequest;
using Response = peer::ShardResponse;

absl::Status Garbled() {
  return absl::InternalError(
      "a peer's answer has the wrong size; run the same release on all servers");
}

template <typename T>
std::vector<T> CopyOf(absl::string_view bytes) {
  std::vector<T> items(bytes.size() / sizeof(T));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), items.size() * sizeof(T));
  return items;
}

// Copies `width` numbers from the front of `rest` to each of the `places` in `out`. Returns false
// if `rest` is too short.
template <typename T>
bool Scatter(absl::string_view& rest, std::span<const uint32_t> places, size_t width,
             std::span<T> out) {
  if (out.empty() || width == 0) return true;
  const size_t bytes = width * sizeof(T);
  if (rest.size() < places.size() * bytes) return false;
  for (const uint32_t place : places) {
    std::memcpy(&out[place * width], rest.data(), bytes);
    rest.remove_prefix(bytes);
  }
  return true;
}

absl::StatusOr<Votes> VotesIn(const absl::StatusOr<Response>& response) {
  RETURN_IF_ERROR(response.status());
  if (!response->has_votes()) return Garbled();
  const Response::Votes& votes = response->votes();
  return Votes{votes.applied(), votes.refused(), votes.missing(), votes.forgotten(),
               votes.digest()};
}

class RemoteOwner final : public Owner {
 public:
  RemoteOwner(std::shared_ptr<PeerLink> link, const stored::NamespaceRecord& space)
      : link_(std::move(link)) {
    blank_.set_namespace_(space.name());
    blank_.set_uid(space.uid());
    blank_.set_generation(space.generation());
  }

  absl::Status ReadRows(std::span<const Read> reads) override {
    Request request = RequestFor(Request::READ, {});
    std::vector<absl::string_view> payload;
    for (const auto& [shard, table, rows] : reads) {
      Request::Item& item = AddItem(request, shard, payload.emplace_back(AsBytes(rows.ids)).size());
      item.set_table(table->number());
      item.set_kind(static_cast<uint32_t>(rows.kind));
      item.set_found(!rows.found.empty());
      item.set_counts(!rows.counts.empty());
    }
    ASSIGN_OR_RETURN(const Response response, Call(std::move(request), payload));
    absl::string_view rest = response.data();
    for (const auto& [shard, table, rows] : reads) {
      if (!Scatter(rest, rows.places, rows.FloatsPerRow(*table), rows.out) ||
          !Scatter(rest, rows.places, 1, rows.found) ||
          !Scatter(rest, rows.places, 1, rows.counts)) {
        return Garbled();
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> Apply(std::vector<Write> writes) override {
    ASSIGN_OR_RETURN(const Response response,
                     Send(RequestFor(Request::APPLY, {}), writes, nullptr));
    return response.number();
  }

  absl::StatusOr<Votes> Prepare(std::vector<Write> writes) override {
    return VotesIn(Send(RequestFor(Request::PREPARE, {}), writes, nullptr));
  }

  absl::StatusOr<Votes> Commit(Shards shards, RequestId committed) override {
    Request request = RequestFor(Request::COMMIT, shards);
    committed.Save(*request.mutable_transaction()->add_requests());
    return VotesIn(Call(std::move(request)));
  }

  absl::StatusOr<Votes> Query(Shards shards, const TransactionId& id,
                              bool refuse_if_missing) override {
    Request request =
        RequestFor(refuse_if_missing ? Request::QUERY_OR_REFUSE : Request::QUERY, shards);
    id.Save(*request.mutable_transaction());
    return VotesIn(Call(std::move(request)));
  }

  absl::StatusOr<Votes> JoinRound(const ReplicaInfo& replica_info,
                                  std::vector<Write> writes) override {
    Request request = RequestFor(Request::APPLY_IN_ROUND, {});
    v1::Replica& replica = *request.mutable_replica();
    replica.set_index(replica_info.index);
    replica.set_count(replica_info.count);
    replica.set_reduction(replica_info.mean ? v1::Replica::MEAN : v1::Replica::SUM);
    replica.set_patience_seconds(absl::ToDoubleSeconds(replica_info.patience));
    replica.set_job(replica_info.job);
    replica.set_process(replica_info.process);
    return VotesIn(Send(std::move(request), writes, replica_info.abandoned));
  }

  absl::StatusOr<ScannedRows> Scan(uint32_t shard, const Table& table, const RowScan& scan,
                                   StepFilter filter) override {
    Request request = RequestFor(Request::SCAN, {&shard, 1});
    request.set_table(table.number());
    Request::Scan& asked = *request.mutable_scan();
    asked.set_kind(static_cast<uint32_t>(scan.kind));
    asked.set_first(scan.first);
    asked.set_limit(scan.limit);
    asked.set_step(filter.step);
    asked.set_before(filter.before);
    if (scan.changed_after) asked.set_changed_after(*scan.changed_after);
    ASSIGN_OR_RETURN(const Response response, Call(std::move(request)));
    return ScannedRows{CopyOf<ScannedRows::Entry>(response.data()), response.number()};
  }

  absl::StatusOr<Sampler::Result> Sample(Shards shards, const Table& table,
                                         const Sampler::Settings& settings) override {
    Request request = RequestFor(Request::SAMPLE, shards);
    request.set_table(table.number());
    request.mutable_sample()->set_draws(static_cast<int64_t>(settings.draws));
    request.mutable_sample()->set_power(settings.power);
    request.mutable_sample()->set_seed(settings.seed);
    ASSIGN_OR_RETURN(const Response response, Call(std::move(request)));
    const absl::string_view data = response.data();
    if (data.size() < sizeof(absl::uint128)) return Garbled();
    return Sampler::Result{CopyOf<Sampler::Draw>(data.substr(sizeof(absl::uint128))),
                           NumberAt<absl::uint128>(data, 0)};
  }

  absl::StatusOr<FactsByTable> Facts(Shards shards) override {
    ASSIGN_OR_RETURN(const Response response, Call(RequestFor(Request::FACTS, shards)));
    FactsByTable facts;
    for (const stored::TableState& table : response.tables())
      facts[table.table()] = TableFacts::Of(table);
    return facts;
  }

  absl::Status NoteSteps(const std::map<uint32_t, int64_t>& steps) override {
    Request request = RequestFor(Request::NOTE_STEPS, {});
    for (const auto& [number, step] : steps) {
      stored::TableState& table = *request.add_tables();
      table.set_table(number);
      table.set_step(step);
    }
    return Call(std::move(request)).status();
  }

  absl::StatusOr<std::vector<ShardVersion>> Versions(Shards shards, const Table& table,
                                                     bool durable) override {
    Request request = RequestFor(durable ? Request::DURABLE_VERSIONS : Request::VERSIONS, shards);
    request.set_table(table.number());
    ASSIGN_OR_RETURN(const Response response, Call(std::move(request)));
    if (response.data().size() != shards.size() * sizeof(ShardVersion)) return Garbled();
    return CopyOf<ShardVersion>(response.data());
  }

  absl::Status Compact(Shards shards) override {
    return Call(RequestFor(Request::COMPACT, shards)).status();
  }

  absl::Status RemoveOldCopies(Shards shards) {
    return Call(RequestFor(Request::REMOVE_OLD_COPIES, shards)).status();
  }

  absl::Status Sync(Shards shards) override {
    return Call(RequestFor(Request::SYNC, shards)).status();
  }

  absl::Status AwaitSnapshots(Shards shards) override {
    return Call(RequestFor(Request::AWAIT_SNAPSHOTS, shards)).status();
  }

  absl::StatusOr<uint64_t> Hold(Shards shards) override {
    ASSIGN_OR_RETURN(const Response response, Call(RequestFor(Request::HOLD, shards)));
    return response.ticket();
  }

  absl::Status Release(uint64_t ticket) override {
    Request request = RequestFor(Request::RELEASE, {});
    request.set_ticket(ticket);
    return Call(std::move(request)).status();
  }

  absl::StatusOr<std::vector<Shard::Pinned>> Capture(Shards shards, uint64_t ticket,
                                                     uint64_t pin_revision,
                                                     absl::FunctionRef<void()> cut,
                                                     absl::FunctionRef<void()> stored) override {
    Request request = RequestFor(Request::CAPTURE, shards);
    request.set_turn(pin_revision);
    request.set_ticket(ticket);
    ASSIGN_OR_RETURN(const Response response,
                     Call(std::move(request), {}, [&](Response::News news) {
                       (news == Response::CUT ? cut : stored)();
                       return true;
                     }));
    std::vector<Shard::Pinned> pinned;
    for (const Response::Snapshot& snapshot : response.snapshots())
      pinned.push_back({snapshot.manifest(), snapshot.rows(), snapshot.bytes()});
    if (pinned.size() != shards.size()) return Garbled();
    return pinned;
  }

 private:
  Request RequestFor(Request::Method method, Shards shards) const {
    Request request = blank_;
    request.set_method(method);
    request.mutable_shards()->Assign(shards.begin(), shards.end());
    return request;
  }

  // Items must be added in order of shard.
  static Request::Item& AddItem(Request& request, uint32_t shard, size_t bytes) {
    if (request.shards().empty() || *request.shards().rbegin() != shard) request.add_shards(shard);
    Request::Item& item = *request.add_items();
    item.set_shard(shard);
    item.set_bytes(bytes);
    return item;
  }

  absl::StatusOr<Response> Send(Request request, std::span<Write> writes,
                                const std::function<bool()>& abandoned) {
    std::deque<EncodedChange> records;
    std::vector<absl::string_view> payload;
    for (Write& write : writes) {
      const uint32_t shard = write.shard;
      const Change& change = write.Complete();
      Request::Item& item = AddItem(request, shard, 0);
      for (const absl::string_view piece :
           records.emplace_back(change, [](const Table&) { return false; }).pieces()) {
        item.set_bytes(item.bytes() + payload.emplace_back(piece).size());
      }
    }
    return Call(std::move(request), payload,
                [&](Response::News) { return !abandoned || !abandoned(); });
  }

  // `on_progress` is called for each progress message that precedes the result, and returns whether
  // to keep waiting.
  absl::StatusOr<Response> Call(Request request, std::span<const absl::string_view> payload = {},
                                const std::function<bool(Response::News)>& on_progress = nullptr) {
    Response result;
    RETURN_IF_ERROR(link_->Shards(std::move(request), payload, [&](Response& response) {
      if (response.news() != Response::DONE) return !on_progress || on_progress(response.news());
      result = std::move(response);
      return true;
    }));
    return result;
  }

  const std::shared_ptr<PeerLink> link_;
  Request blank_;
};

}  // namespace

std::shared_ptr<Owner> NewRemoteOwner(std::shared_ptr<PeerLink> link,
                                      const stored::NamespaceRecord& space) {
  return std::make_shared<RemoteOwner>(std::move(link), space);
}

absl::Status RemoveOldCopiesAt(std::shared_ptr<PeerLink> link, const stored::NamespaceRecord& space,
                               Owner::Shards shards) {
  return RemoteOwner(std::move(link), space).RemoveOldCopies(shards);
}

}  // namespace embank
