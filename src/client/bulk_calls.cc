// The Client's calls on whole rows: loads, retrieves and evictions.

#include <algorithm>

#include "src/client/pipeline.h"
#include "src/client/requests.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

absl::Status CheckLoad(const v1::TableInfo& table, const Table& checker, const RowsView& rows,
                       const std::optional<v1::Partition>& partition) {
  std::span<const int64_t> ids = rows.ids;
  std::vector<int64_t> partition_ids;
  if (partition) {
    if (!ids.empty()) return checker.Invalid("the load has both a partition and ids; give one");
    ASSIGN_OR_RETURN(const Partition part, checker.PartitionOf(*partition));
    RETURN_IF_ERROR(CheckLength(table, "the parameters", rows.parameters.size(),
                                {static_cast<size_t>(part.rows)}));
    partition_ids.reserve(part.rows);
    for (int64_t row = 0; row < part.rows; ++row) partition_ids.push_back(part.IdAt(row));
    ids = partition_ids;
  }
  RETURN_IF_ERROR(checker.CheckRange(ids));
  RETURN_IF_ERROR(checker.CheckValues("the parameters", ids, AsBytes(rows.parameters)));
  for (const auto& [name, values] : rows.slots) {
    RETURN_IF_ERROR(checker.CheckSlot(name, ids, AsBytes(values)).status());
  }
  return checker.CheckCounts(std::string(AsBytes(rows.counts)), ids.size()).status();
}

absl::Status Visit(const v1::RetrieveResponse& response, Client::Visitor visit) {
  const v1::Rows& rows = response.rows();
  RowsView view{.ids = AsNumbers<int64_t>(rows.ids()),
                .parameters = AsNumbers<float>(rows.parameters()),
                .counts = AsNumbers<uint32_t>(rows.counts()),
                .evicted_ids = AsNumbers<int64_t>(response.evicted_ids())};
  for (const auto& [name, bytes] : rows.slots()) view.slots[name] = AsNumbers<float>(bytes);
  return view.ids.empty() && view.evicted_ids.empty() ? absl::OkStatus() : visit(view);
}

std::vector<std::vector<Piece>> PlanIds(std::span<const int64_t> ids) {
  return PlanMessages({{{ids.size(), sizeof(int64_t)}}});
}

}  // namespace

absl::Status Client::Load(const v1::TableInfo& table, const RowsView& rows,
                          const std::optional<v1::Partition>& partition) const {
  ASSIGN_OR_RETURN(const auto checker, CheckerFor(table));
  RETURN_IF_ERROR(CheckLoad(table, *checker, rows, partition));
  const size_t dim = DimOf(table);
  const auto make = [&](size_t first, size_t count, v1::Rows& sent) {
    const Piece piece{.first_row = first, .rows = count};
    if (!partition) sent.set_ids(BytesOf(rows.ids, piece));
    sent.set_parameters(BytesOf(rows.parameters, piece, dim));
    if (!rows.counts.empty()) sent.set_counts(BytesOf(rows.counts, piece));
    for (const auto& [name, values] : rows.slots) {
      (*sent.mutable_slots())[name] = BytesOf(values, piece, checker->slot_dim());
    }
    return absl::OkStatus();
  };
  return LoadStream(table, rows.parameters.size() / dim, partition, make);
}

absl::Status Client::LoadStream(const v1::TableInfo& table, size_t rows,
                                const std::optional<v1::Partition>& partition,
                                RowMaker make) const {
  pipeline_->AwaitDone();
  ASSIGN_OR_RETURN(const auto checker, CheckerFor(table));
  auto header = About<v1::LoadRequest::Header>(*connection_, RefOf(table));
  header.set_rows(static_cast<int64_t>(rows));
  if (partition) *header.mutable_partition() = *partition;
  // Sized by what the server makes of a row, which has every slot.
  const auto messages = PlanMessages({{{rows, BytesPerRow(checker->floats_per_row())}}});
  return connection_->Load(header, messages.size(), [&](size_t index, v1::Rows& sent) {
    return make(messages[index].front().first_row, messages[index].front().rows, sent);
  });
}

absl::Status Client::Retrieve(const v1::TableInfo& table,
                              const std::optional<v1::Partition>& partition, Visitor visit) const {
  return Retrieve(table, RetrieveOptions{.partition = partition}, visit);
}

absl::Status Client::Retrieve(const v1::TableInfo& table, const RetrieveOptions& options,
                              Visitor visit) const {
  pipeline_->AwaitDone();
  auto request = About<v1::RetrieveRequest>(*connection_, RefOf(table));
  if (options.partition) *request.mutable_partition() = *options.partition;
  if (options.since_step) request.set_since_step(*options.since_step);
  request.set_with_counts(options.with_counts);
  return connection_->Retrieve(request,
                               [&](const auto& response) { return Visit(response, visit); });
}

absl::Status Client::RetrieveIds(const v1::TableInfo& table, std::span<const int64_t> ids,
                                 Visitor visit, bool with_counts) const {
  pipeline_->AwaitDone();
  uint64_t line = 0;
  for (const std::vector<Piece>& pieces : PlanIds(ids)) {
    auto request = About<v1::RetrieveRequest>(*connection_, RefOf(table));
    request.set_ids(BytesOf(ids, pieces.front()));
    request.set_with_counts(with_counts);
    request.set_line(line);
    RETURN_IF_ERROR(connection_->Retrieve(request, [&](const v1::RetrieveResponse& response) {
      line = response.line();
      return Visit(response, visit);
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Client::Changes(const v1::TableInfo& table, const std::string& since,
                                            Visitor visit) const {
  pipeline_->AwaitDone();
  auto request = About<v1::RetrieveRequest>(*connection_, RefOf(table));
  request.set_since_cursor(since);
  std::string cursor;
  RETURN_IF_ERROR(connection_->Retrieve(request, [&](const v1::RetrieveResponse& response) {
    cursor = response.cursor();
    return Visit(response, visit);
  }));
  if (!cursor.empty()) return cursor;
  return absl::FailedPreconditionError("the server has no cursors; upgrade it");
}

absl::Status Client::SetSource(const v1::TableInfo& table, const v1::Source& source) const {
  pipeline_->AwaitDone();
  auto request = About<v1::MergeChangesRequest>(*connection_, RefOf(table));
  request.set_line(table.line());
  ASSIGN_OR_RETURN(*request.mutable_writer(), connection_->OpenWriter());
  *request.mutable_source() = source;
  return Ask<v1::MergeChangesResponse>(*connection_, "MergeChanges", request).status();
}

absl::StatusOr<v1::EvictResponse> Client::Purge(const v1::TableInfo& table,
                                                std::span<const int64_t> ids) const {
  ASSIGN_OR_RETURN(const int64_t rows, EvictIds(table, ids));
  v1::EvictResponse total;
  total.set_rows(rows);
  for (const std::vector<Piece>& pieces : PlanIds(ids)) {
    auto request = About<v1::EvictRequest>(*connection_, RefOf(table));
    request.set_ids(BytesOf(ids, pieces.front()));
    ASSIGN_OR_RETURN(const v1::EvictResponse some, connection_->Purge(request));
    for (const std::string& name : some.checkpoints()) {
      if (std::ranges::count(total.checkpoints(), name) == 0) total.add_checkpoints(name);
    }
  }
  return total;
}

absl::StatusOr<int64_t> Client::Evict(const v1::TableInfo& table, int64_t before_step,
                                      std::optional<int64_t> history_steps) const {
  pipeline_->AwaitDone();
  auto request = About<v1::EvictRequest>(*connection_, RefOf(table));
  request.set_before_step(before_step);
  if (history_steps) request.set_history_steps(*history_steps);
  return connection_->Evict(request);
}

absl::StatusOr<int64_t> Client::EvictIds(const v1::TableInfo& table, std::span<const int64_t> ids,
                                         std::optional<int64_t> history_steps) const {
  pipeline_->AwaitDone();
  ASSIGN_OR_RETURN(const auto checker, CheckerFor(table));
  RETURN_IF_ERROR(checker->CheckRange(ids));
  int64_t evicted = 0;
  for (const std::vector<Piece>& pieces : PlanIds(ids)) {
    auto request = About<v1::EvictRequest>(*connection_, RefOf(table));
    request.set_ids(BytesOf(ids, pieces.front()));
    if (history_steps) request.set_history_steps(*history_steps);
    ASSIGN_OR_RETURN(const int64_t rows, connection_->Evict(request));
    evicted += rows;
  }
  return evicted;
}

}  // namespace embank
