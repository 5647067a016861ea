// What import and export print.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace embank::cli {

struct TransferReport {
  std::string summary;  // One line, for people.
  std::string table;
  int64_t rows = 0;
  std::optional<int64_t> evicted_ids;  // In a file of changes.
  std::optional<int64_t> step;         // The table's, when an export began.
  std::vector<std::string> files;
  std::map<std::string, std::string> keys;  // By role.
  std::vector<std::string> notes;
};

// The summary and the notes go to standard error in either case. The JSON of several reports is
// {"tables": [...], "files": [...]}, with the files of the last.
void PrintReports(std::span<const TransferReport> reports, bool json);

struct ListedTensor {
  std::string key;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string role;   // Empty if it is no part of a table.
  std::string table;  // The key of that table's weights.
  bool sparse_core = false;
};

void PrintTensors(const std::vector<ListedTensor>& tensors, bool json);

}  // namespace embank::cli
