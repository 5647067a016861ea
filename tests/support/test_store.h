// A Store on a FaultyDrive, with its calls in a form that suits tests.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "src/cluster/store.h"
#include "tests/support/faulty_drive.h"
#include "tests/support/scratch_folder.h"

namespace embank {

class TestStore {
 public:
  using Rows = std::map<int64_t, std::vector<float>>;  // Weights and slots by id.

  // `options.work_folder` is filled in.
  explicit TestStore(StoreOptions options, uint64_t seed = 1);

  Store& operator*() { return *store_; }
  Store* operator->() { return store_.get(); }
  FaultyDrive& drive() { return drive_; }
  const std::string& work_folder() const { return options_.work_folder; }

  // Ends the store as SIGKILL would.
  void Kill();
  absl::Status Open();

  absl::Status Update(const v1::UpdateRequest& request);
  absl::Status Load(const v1::LoadRequest& request);
  absl::StatusOr<std::vector<float>> Lookup(const std::string& table,
                                            const std::vector<int64_t>& ids);
  // Throws unless the ids ascend.
  Rows Retrieve(const std::string& table);
  v1::TableInfo Describe(const std::string& table);
  std::shared_ptr<Namespace> space() { return store_->namespaces().at(0); }

 private:
  ScratchFolder folder_;
  FaultyDrive drive_;
  StoreOptions options_;
  std::unique_ptr<Store> store_;
};

v1::TableRef Named(const std::string& table);

void AddFeature(v1::UpdateRequest& request, const std::string& table,
                const std::vector<int64_t>& ids, const std::vector<float>& gradients);

}  // namespace embank
