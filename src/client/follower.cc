#include "src/client/follower.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/client/requests.h"
#include "src/table/cursor.h"
#include "src/table/definition.h"
#include "storage/base/random.h"

namespace embank {
namespace {

constexpr uint64_t kSequencesPerMerge = 3;

// No request has a generation: it is the tables' lines that tell of a restore.
template <typename Request>
Request RequestFor(const Follower::Side& side) {
  Request request;
  request.set_namespace_(side.namespace_name());
  return request;
}

template <typename Request>
Request RequestFor(const Follower::Side& side, const v1::TableInfo& table) {
  auto request = RequestFor<Request>(side);
  *request.mutable_table() = RefOf(table);
  return request;
}

absl::StatusOr<std::vector<v1::TableInfo>> TablesOf(Follower::Side& side) {
  v1::ListTablesResponse list;
  RETURN_IF_ERROR(side.Call("ListTables", RequestFor<v1::ListTablesRequest>(side), list));
  return std::vector(list.tables().begin(), list.tables().end());
}

const v1::TableInfo* FindNamed(const std::vector<v1::TableInfo>& tables, const std::string& name) {
  const auto found =
      std::ranges::find(tables, name, [](const auto& table) { return table.definition().name(); });
  return found == tables.end() ? nullptr : &*found;
}

absl::Status CheckIsCopy(const v1::TableInfo& table, const v1::TableInfo* copy,
                         const std::string& namespace_name) {
  const std::string label = TableLabel(table.definition().name());
  if (copy != nullptr && copy->line() == table.line()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s would follow itself; give another server, or another namespace than '%s'", label,
        namespace_name));
  }
  // A table of release 0.1.0 has a step and no history.
  if (copy == nullptr || (copy->history() == 0 && (copy->has_source() || !copy->has_step())))
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s in the target's namespace '%s' is being trained, or has been, and following would "
      "overwrite it; check which server is which, or drop that table first",
      label, namespace_name));
}

}  // namespace

bool Follower::IsPassing(const absl::Status& error) {
  return !absl::IsFailedPrecondition(error) && !absl::IsPermissionDenied(error) &&
         !absl::IsUnauthenticated(error) && !absl::IsUnimplemented(error) &&
         !absl::IsInvalidArgument(error);
}

absl::StatusOr<std::vector<v1::TableInfo>> Follower::ChooseTables() {
  ASSIGN_OR_RETURN(std::vector<v1::TableInfo> tables, TablesOf(source_));
  for (const std::string& name : options_.tables) {
    if (has_found_tables_ || FindNamed(tables, name) != nullptr) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("the source's namespace '%s' has no %s; see `embank table list`",
                        source_.namespace_name(), TableLabel(name)));
  }
  has_found_tables_ = true;
  std::erase_if(tables, [&](const v1::TableInfo& table) {
    return !options_.tables.empty() &&
           std::ranges::count(options_.tables, table.definition().name()) == 0;
  });
  if (!tables.empty() && tables.front().line() == 0)
    return absl::FailedPreconditionError("the source's server has no cursors; upgrade it");
  return tables;
}

absl::StatusOr<std::map<std::string, Follower::Outcome>> Follower::Pass() {
  ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> tables, ChooseTables());
  ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> copies, TablesOf(target_));
  for (const v1::TableInfo& table : tables) {
    RETURN_IF_ERROR(
        CheckIsCopy(table, FindNamed(copies, table.definition().name()), target_.namespace_name()));
  }
  std::map<std::string, Outcome> outcomes;
  for (const std::string& name : options_.tables)
    outcomes[name].status = absl::NotFoundError("the source no longer has the table");
  for (const v1::TableInfo& table : tables) {
    const std::string& name = table.definition().name();
    Outcome& outcome = outcomes[name];
    outcome.status = CatchUp(table, FindNamed(copies, name), outcome);
    // The ids may be beyond a vocabulary that has just grown.
    if (!IsPassing(outcome.status) && !absl::IsInvalidArgument(outcome.status))
      return outcome.status;
  }
  return outcomes;
}

v1::TableDefinition Follower::DefinitionOfCopy(const v1::TableInfo& table) const {
  v1::TableDefinition definition = table.definition();
  if (options_.weights_only) definition.clear_optimizer();
  CompleteDefinition(definition).IgnoreError();  // The target says what is wrong.
  return definition;
}

absl::Status Follower::CatchUp(const v1::TableInfo& table, const v1::TableInfo* copy,
                               Outcome& outcome) {
  // An interrupted pass may have merged rows that its cursor knows nothing of, so a copy is no
  // good on another line, even if its cursor would be.
  if (copy == nullptr || copy->source().cursor().empty() || copy->source().line() != table.line() ||
      copy->source().uid() != table.uid())
    return StartAgain(table, outcome);
  absl::Status status = Adapt(table, *copy);
  if (status.ok() && copy->source().version() != table.version())
    status = CopyChanges(table, *copy, outcome);
  return absl::IsOutOfRange(status) ? StartAgain(table, outcome) : status;
}

absl::Status Follower::Adapt(const v1::TableInfo& table, const v1::TableInfo& copy) {
  const v1::TableDefinition wanted = DefinitionOfCopy(table);
  v1::TableDefinition present = copy.definition();
  if (!HaveSameShape(present, wanted)) return absl::OutOfRangeError("");
  v1::TableInfo changed;
  if (present.vocabulary_size() < wanted.vocabulary_size()) {
    auto request = RequestFor<v1::AlterTableRequest>(target_, copy);
    request.set_vocabulary_size(wanted.vocabulary_size());
    RETURN_IF_ERROR(target_.Call("AlterTable", request, changed));
    present = changed.definition();
  }
  if (present.optimizer().SerializeAsString() != wanted.optimizer().SerializeAsString()) {
    auto request = RequestFor<v1::SetOptimizerRequest>(target_, copy);
    *request.mutable_optimizer() = wanted.optimizer();
    RETURN_IF_ERROR(target_.Call("SetOptimizer", request, changed));
    present = changed.definition();
  }
  return present.SerializeAsString() == wanted.SerializeAsString() ? absl::OkStatus()
                                                                   : absl::OutOfRangeError("");
}

absl::Status Follower::StartAgain(const v1::TableInfo& table, Outcome& outcome) {
  auto creation = RequestFor<v1::CreateTableRequest>(target_);
  *creation.mutable_definition() = DefinitionOfCopy(table);
  creation.set_if_exists(v1::CreateTableRequest::DRAFT);
  creation.set_line(RandomBits() | 1);
  v1::TableInfo draft;
  RETURN_IF_ERROR(target_.Call("CreateTable", creation, draft));
  if (draft.line() != creation.line())
    return absl::FailedPreconditionError("the target's server has no drafts; upgrade it");
  RETURN_IF_ERROR(CopyChanges(table, draft, outcome));
  // That may have taken long.
  ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> copies, TablesOf(target_));
  RETURN_IF_ERROR(
      CheckIsCopy(table, FindNamed(copies, table.definition().name()), target_.namespace_name()));
  auto replacement = RequestFor<v1::ReplaceTableRequest>(target_);
  replacement.set_line(draft.line());
  RETURN_IF_ERROR(target_.Call("ReplaceTable", replacement, draft));
  outcome.has_started_again = true;
  return absl::OkStatus();
}

absl::Status Follower::CopyChanges(const v1::TableInfo& table, const v1::TableInfo& copy,
                                   Outcome& outcome) {
  auto asked = RequestFor<v1::RetrieveRequest>(source_, table);
  asked.set_since_cursor(copy.source().cursor());
  asked.set_line(table.line());
  asked.set_weights_only(options_.weights_only);
  asked.set_with_counts(true);
  auto merge = RequestFor<v1::MergeChangesRequest>(target_, copy);
  merge.set_line(copy.line());
  std::string cursor;
  // Each message waits for the next, so that the last can bring the cursor along.
  RETURN_IF_ERROR(source_.Retrieve(asked, [&](const v1::RetrieveResponse& response) {
    cursor = response.cursor();
    const size_t bytes = response.rows().ids().size() + response.evicted_ids().size();
    if (bytes == 0) return absl::OkStatus();
    if (merge.has_rows()) RETURN_IF_ERROR(Merge(merge));
    *merge.mutable_rows() = response.rows();
    merge.set_evicted_ids(response.evicted_ids());
    outcome.rows += static_cast<int64_t>(bytes / sizeof(int64_t));
    return absl::OkStatus();
  }));
  const std::optional<stored::Cursor> reached = ParseCursor(cursor);
  if (!reached) return absl::FailedPreconditionError("the source's cursor is of a later release");
  v1::Source& source = *merge.mutable_source();
  source.set_uid(reached->uid());
  source.set_line(reached->line());
  source.set_version(std::reduce(reached->versions().begin(), reached->versions().end()));
  source.set_cursor(cursor);
  return Merge(merge);
}

absl::Status Follower::Merge(v1::MergeChangesRequest& request) {
  if (!writer_) {
    v1::Writer opened;
    RETURN_IF_ERROR(target_.Call("OpenWriter", v1::OpenWriterRequest(), opened));
    opened.set_sequence(1);
    writer_ = opened;
  }
  // After a failure the next writer shuts out whatever of this one's is still on its way.
  v1::Writer& writer = *request.mutable_writer() = *std::exchange(writer_, std::nullopt);
  v1::MergeChangesResponse response;
  RETURN_IF_ERROR(target_.Call("MergeChanges", request, response));
  writer.set_sequence(writer.sequence() + kSequencesPerMerge);
  writer_ = writer;
  return absl::OkStatus();
}

}  // namespace embank
