// The Lookup call, apart from how it travels.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "src/cluster/store.h"

namespace embank {

class Lookup {
 public:
  // Checks all of `request`, which must outlive the result.
  static absl::StatusOr<Lookup> Plan(const Store& store, const v1::LookupRequest& request);

  // What Run and sending its response take, at most.
  uint64_t memory_bytes() const { return memory_bytes_; }
  size_t ids() const { return ids_; }

  absl::Status Run(v1::LookupResponse& response) const;

 private:
  struct Feature {
    std::shared_ptr<const Table> table;
    std::span<const int64_t> ids;
    const v1::LookupRequest::Feature* asked;
  };

  // Fills `rows` with the values that the caller is to see, and `extras` with what was found.
  absl::Status Read(const Feature& feature, std::span<float> rows,
                    v1::LookupResponse::Extras& extras) const;

  std::shared_ptr<Namespace> space_;
  std::vector<Feature> features_;
  size_t ids_ = 0;
  uint64_t memory_bytes_ = 0;
};

}  // namespace embank
