// Writes the tables of one export, and gives the files their names once all are on the disk.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "src/formats/kept_tensors.h"
#include "src/formats/table_writer.h"

namespace embank::formats {

// Not thread-safe.
class ExportWriter {
 public:
  // The plans have one output, which is a TensorFlow checkpoint if they are several. With `into`,
  // which is the checkpoint that is there now, its other tensors are kept. Writes nothing yet.
  // InvalidArgument: two tables have the same key.
  static absl::StatusOr<ExportWriter> Create(std::vector<ExportPlan> plans,
                                             const TensorFile* into = nullptr);

  // With their data files numbered.
  const std::vector<ExportPlan>& plans() const { return plans_; }

  // Goes on to the next plan. `expected_rows` is as for TableWriter.
  absl::Status BeginTable(int64_t expected_rows);
  absl::Status Append(const TableWriter::Rows& rows);

  // After the last table's rows. Returns the paths of the files. A checkpoint that is written into
  // stays whole until one rename replaces it.
  absl::StatusOr<std::vector<std::string>> Finish();

 private:
  ExportWriter() = default;

  absl::Status PlanCheckpoint(const TensorFile* into);
  absl::Status EndTable();
  absl::Status AddFile(const std::string& path, absl::string_view contents);
  absl::Status WriteCheckpointFiles();

  std::vector<ExportPlan> plans_;
  size_t begun_ = 0;
  std::unique_ptr<TableWriter> table_;  // Null for a table that is written into a stack.
  int64_t rows_in_stack_ = 0;
  std::vector<std::unique_ptr<OutputFile>> closed_;

  // Of a checkpoint.
  BundleIndex index_;
  std::string strings_;  // The metadata and the object graph, which start the first data file.
  std::set<std::string> replaced_;
  int table_files_ = 0;  // The data files with tables. Those of the kept tensors follow.
  int files_ = 0;
  std::optional<KeptTensors> kept_;
};

}  // namespace embank::formats
