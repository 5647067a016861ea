// The Sample call, independent of its transport.

#pragma once

#include <memory>

#include "src/store/store.h"
#include "src/table/sampler.h"

namespace embank {

class Sample {
 public:
  // Checks all of `request`.
  static absl::StatusOr<Sample> Plan(const Store& store, const v1::SampleRequest& request);

  // The most memory that Run and sending its response need.
  uint64_t memory_bytes() const { return 4 * kMiB + 4 * settings_.draws * sizeof(Sampler::Draw); }

  absl::StatusOr<v1::SampleResponse> Run() const;

 private:
  std::shared_ptr<Namespace> space_;
  std::shared_ptr<const Table> table_;
  Sampler::Settings settings_;
};

}  // namespace embank
