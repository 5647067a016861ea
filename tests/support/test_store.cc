#include "tests/support/test_store.h"

#include <numeric>

#include "src/operations/load.h"
#include "src/operations/lookup.h"
#include "src/operations/retrieve.h"
#include "src/operations/update.h"
#include "storage/base/status.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"

namespace embank {

v1::TableRef Named(const std::string& table) {
  v1::TableRef ref;
  ref.set_table_name(table);
  return ref;
}

void AddIdleTable(TestStore& store, int64_t rows) {
  Must(store->CreateTable("", Counter("idle", 1)));
  v1::UpdateRequest request;
  AddFeature(request, "idle", Range(rows), std::vector<float>(rows, -1));
  Must(store.Respond(request));
}

void AddFeature(v1::UpdateRequest& request, const std::string& table,
                const std::vector<int64_t>& ids, const std::vector<float>& gradients) {
  v1::UpdateRequest::Feature& feature = *request.add_features();
  *feature.mutable_table() = Named(table);
  feature.set_ids(std::string(AsBytes(ids)));
  feature.set_gradients(std::string(AsBytes(gradients)));
}

std::vector<int64_t> Range(int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

v1::UpdateRequest Increment(const std::vector<int64_t>& ids, int dim) {
  v1::UpdateRequest request;
  AddFeature(request, "t", ids, std::vector<float>(ids.size() * dim, -1));
  return request;
}

TestStore::TestStore(StoreOptions options, uint64_t seed, ErasureLayout layout)
    : machine_(layout, seed), options_(std::move(options)) {
  options_.work_folder = folder_ / "work";
  options_.healer.in_background = false;
  if (const absl::Status opened = Open(); !opened.ok()) throw std::runtime_error(opened.ToString());
}

void TestStore::Kill() {
  drive().DieAfter(drive().dead() ? -1 : 0);
  store_.reset();
  storage_.reset();
  drive().Revive();
}

absl::Status TestStore::Open() {
  store_.reset();
  ASSIGN_OR_RETURN(storage_, machine_.Open());
  ASSIGN_OR_RETURN(store_, Store::Open(*storage_, options_));
  return absl::OkStatus();
}

absl::Status TestStore::Heal() {
  absl::Status healed = absl::CancelledError("");
  // A shard that is reopened in the meantime calls for another healing.
  const auto is_unfinished = [&] {
    return absl::IsCancelled(healed) || (healed.ok() && store_->healer().report().due);
  };
  for (int attempt = 0; attempt < 5 && is_unfinished(); ++attempt) {
    // A drive may report an earlier fault only now, and leave in mid-healing.
    storage_->monitor().Probe(/*force=*/true);
    healed = store_->healer().Heal(/*thorough=*/true);
  }
  return healed;
}

absl::Status TestStore::Retrying(absl::FunctionRef<absl::Status()> call) {
  absl::Status outcome = call();
  for (int attempt = 0; attempt < 20 && absl::IsUnavailable(outcome); ++attempt) {
    if (store_) store_->RebuildWorkingCopies().IgnoreError();
    outcome = call();
  }
  return outcome;
}

absl::StatusOr<v1::UpdateResponse> TestStore::Respond(const v1::UpdateRequest& request) {
  ASSIGN_OR_RETURN(const auto update, Update::Plan(*store_, request));
  return update.Run();
}

absl::Status TestStore::Load(const v1::LoadRequest& request) {
  ASSIGN_OR_RETURN(auto load, Load::Begin(*store_, request.header()));
  RETURN_IF_ERROR(load.Add(request.rows()));
  return load.Finish();
}

absl::StatusOr<std::vector<float>> TestStore::Lookup(const std::string& table,
                                                     const std::vector<int64_t>& ids) {
  v1::LookupRequest request;
  *request.add_features()->mutable_table() = Named(table);
  request.mutable_features(0)->set_ids(std::string(AsBytes(ids)));
  ASSIGN_OR_RETURN(const auto lookup, Lookup::Plan(*store_, request));
  v1::LookupResponse response;
  RETURN_IF_ERROR(lookup.Run(response));
  const std::span<const float> rows = AsNumbers<float>(response.rows(0));
  return std::vector(rows.begin(), rows.end());
}

TestStore::Rows TestStore::Retrieve(const std::string& table) { return Must(TryRetrieve(table)); }

absl::StatusOr<TestStore::Rows> TestStore::TryRetrieve(const std::string& table) {
  ASSIGN_OR_RETURN(const v1::TableInfo info, space()->DescribeTable(Named(table)));
  v1::RetrieveRequest request;
  *request.mutable_table() = Named(table);
  Rows all;
  ASSIGN_OR_RETURN(auto retrieve, Retrieve::Begin(*store_, request));
  while (!retrieve.done()) {
    v1::RetrieveResponse response;
    const v1::Rows& rows = *response.mutable_rows();
    RETURN_IF_ERROR(retrieve.Next(response));
    std::vector<const std::string*> tensors = {&rows.parameters()};
    for (const std::string& slot : info.slots()) tensors.push_back(&rows.slots().at(slot));
    for (size_t i = 0; const int64_t id : AsNumbers<int64_t>(rows.ids())) {
      if (!all.empty() && id <= all.rbegin()->first) throw std::runtime_error("ids out of order");
      std::vector<float>& row = all[id];
      for (const std::string* tensor : tensors) {
        const size_t width =
            AsNumbers<float>(*tensor).size() / AsNumbers<int64_t>(rows.ids()).size();
        const auto values = AsNumbers<float>(*tensor).subspan(i * width, width);
        row.insert(row.end(), values.begin(), values.end());
      }
      ++i;
    }
  }
  return all;
}

v1::TableInfo TestStore::Describe(const std::string& table) {
  return Must(space()->DescribeTable(Named(table)));
}

}  // namespace embank
