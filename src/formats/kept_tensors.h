// Copies the tensors of a TensorFlow checkpoint that an export does not replace, whatever their
// types, into one data file of the checkpoint that takes its place.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "src/formats/bundle_index.h"
#include "src/formats/output_file.h"
#include "src/formats/tensor.h"

namespace embank::formats {

// Not thread-safe.
class KeptTensors {
 public:
  // Reads the index.
  static absl::StatusOr<KeptTensors> Open(const std::string& prefix);

  // The checkpoint's data files.
  std::vector<std::string> old_paths() const;
  int old_files() const { return old_files_; }

  // Copies all but the tensors `replaced` into data file `file` of `files`, and compares their
  // checksums.
  absl::Status Copy(const std::set<std::string>& replaced, int file, int files);

  // After Copy: overwrites rows of `table`, which is float32 and lies in a SparseCore stack.
  absl::Status WriteIntoStack(const Tensor& table, int64_t first_row, std::span<const float> rows);

  // Adds the copied tensors to `index`, and returns their file, closed but not committed.
  // FailedPrecondition: another program has saved the checkpoint again meanwhile.
  absl::StatusOr<std::unique_ptr<OutputFile>> Finish(BundleIndex& index);

 private:
  // Where some values have gone.
  struct Moved {
    std::string key;
    uint64_t offset = 0;
    bool overwritten = false;
  };

  KeptTensors() = default;

  std::string prefix_;
  BundleIndex old_index_;
  int old_files_ = 0;
  BundleIndex copied_;
  std::map<std::pair<std::string, uint64_t>, Moved> moved_;  // By their old path and offset.
  std::unique_ptr<OutputFile> file_;
};

}  // namespace embank::formats
