// A Store on a TestMachine, with its calls in a form that suits tests.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "src/store/store.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/test_machine.h"

namespace embank {

class TestStore {
 public:
  using Rows = std::map<int64_t, std::vector<float>>;  // Weights and slots by id.

  // `options.work_folder` is filled in, and only Heal heals.
  explicit TestStore(StoreOptions options, uint64_t seed = 1, ErasureLayout layout = {});

  Store& operator*() { return *store_; }
  Store* operator->() { return store_.get(); }
  TestMachine& machine() { return machine_; }
  FaultyDrive& drive(size_t index = 0) { return machine_.drive(index); }
  const std::string& work_folder() const { return options_.work_folder; }

  // Ends the store as SIGKILL would.
  void Kill();
  absl::Status Open();
  // A thorough healing, to its end.
  absl::Status Heal();

  // Repeats a call while it is Unavailable, as a client would while working copies are rebuilt.
  absl::Status Retrying(absl::FunctionRef<absl::Status()> call);

  absl::StatusOr<v1::UpdateResponse> Respond(const v1::UpdateRequest& request);
  absl::Status Update(const v1::UpdateRequest& request) { return Respond(request).status(); }
  absl::Status Load(const v1::LoadRequest& request);
  absl::StatusOr<std::vector<float>> Lookup(const std::string& table,
                                            const std::vector<int64_t>& ids);
  // Throws unless the ids ascend.
  absl::StatusOr<Rows> TryRetrieve(const std::string& table);
  Rows Retrieve(const std::string& table);
  v1::TableInfo Describe(const std::string& table);
  std::shared_ptr<Namespace> space() { return store_->namespaces().at(0); }

 private:
  ScratchFolder folder_;
  TestMachine machine_;
  StoreOptions options_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Store> store_;
};

v1::TableRef Named(const std::string& table);

std::vector<int64_t> Range(int64_t count);

// Adds one to each weight of these rows of the counter "t".
v1::UpdateRequest Increment(const std::vector<int64_t>& ids, int dim = 1);

// Adds a table whose rows never change again, so that later snapshots keep the file that has them.
void AddIdleTable(TestStore& store, int64_t rows);

void AddFeature(v1::UpdateRequest& request, const std::string& table,
                const std::vector<int64_t>& ids, const std::vector<float>& gradients);

}  // namespace embank
