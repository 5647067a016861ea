// The Lookup and Prefetch calls, independent of their transport.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "src/store/store.h"
#include "src/table/bags.h"

namespace embank {

class Lookup {
 public:
  // Checks all of `request`, which must outlive the result. It waits a moment for the parts of an
  // update that the rows are to include.
  static absl::StatusOr<Lookup> Plan(const Store& store, const v1::LookupRequest& request);

  // The most memory that Run and sending its response need.
  uint64_t memory_bytes() const { return memory_bytes_; }
  size_t ids() const { return ids_; }

  // Receives a *run*, which is a consecutive part of a feature's rows, and its offset in bytes
  // within those rows. Several threads may call it at once.
  using RunWriter =
      std::function<absl::Status(size_t feature, size_t offset, absl::string_view bytes)>;

  // If `write_run` is given, large features of plain float32 rows are passed to it as they are
  // gathered, and are left empty in `response`.
  absl::Status Run(v1::LookupResponse& response, const RunWriter& write_run = nullptr) const;
  absl::Status Prefetch(v1::LookupResponse& response) const;

 private:
  struct Feature {
    std::shared_ptr<const Table> table;
    std::span<const int64_t> ids;
    const v1::LookupRequest::Feature* asked;
    std::optional<Bags> bags;

    size_t vectors() const { return bags ? bags->size() : ids.size(); }
    bool needs_found() const;
    bool suits_runs() const;
  };

  // Writes the features for which suits_runs() is true. Returns whether other servers were asked.
  absl::StatusOr<bool> WriteRuns(const RunWriter& write_run) const;

  // Adds each bag's vector to its place in `sums`, and returns whether other servers were asked.
  absl::StatusOr<bool> Pool(const Table& table, const Bags& bags, std::span<float> sums) const;

  std::shared_ptr<Namespace> space_;
  std::vector<bool> shards_;
  std::unique_ptr<Inclusion> including_;  // May be null.
  std::vector<Feature> features_;
  size_t ids_ = 0;
  uint64_t memory_bytes_ = 0;
  uint64_t replacements_ = 0;
};

}  // namespace embank
