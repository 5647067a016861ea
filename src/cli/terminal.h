// How the command prints and asks.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace embank::cli {

// Prints rows of cells in aligned columns.
void PrintColumns(const std::vector<std::vector<std::string>>& rows);

// Prints a message as JSON, with the field names of its .proto file.
absl::Status PrintJson(const google::protobuf::Message& message);

// Reports an action that has no data to print.
absl::Status ReportDone(const std::string& action, bool json);

// Redraws a line of progress on standard error, if that is a terminal, and clears it at its end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Callbacks that count shards and bytes.
  std::function<void(int, int)> Shards(const std::string& action);
  std::function<void(uint64_t, uint64_t)> Bytes(const std::string& action);

 private:
  void Draw(const std::string& text);

  bool drawn_ = false;
};

// Asks whether to `action`, unless `yes`. With no terminal to ask on, the answer is no.
absl::Status Confirm(const std::string& action, bool yes);

}  // namespace embank::cli
