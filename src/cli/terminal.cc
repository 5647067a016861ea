#include "src/cli/terminal.h"

#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"

namespace embank::cli {
namespace {

size_t Characters(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void PrintColumns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Characters(row[i]));
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] - Characters(row[i]) + 2, ' ');
    }
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

absl::Status PrintJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION < 5026000
  options.always_print_primitive_fields = true;
#else
  options.always_print_fields_with_no_presence = true;
#endif
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(message, &json, options).ok()) {
    return absl::InternalError("cannot write the answer as JSON");
  }
  std::cout << json;
  return absl::OkStatus();
}

absl::Status ReportDone(const std::string& action, bool json) {
  std::cerr << action << '\n';
  if (json) std::cout << "{}\n";
  return absl::OkStatus();
}

ProgressLine::~ProgressLine() {
  if (drawn_) Draw("");
}

void ProgressLine::Draw(const std::string& text) {
  drawn_ = isatty(STDERR_FILENO) != 0;
  if (drawn_) std::cerr << "\r\033[K" << text << std::flush;
}

std::function<void(int, int)> ProgressLine::Shards(const std::string& action) {
  return [=, this](int done, int all) {
    Draw(absl::StrCat(action, ": ", done, " of ", all, " shards"));
  };
}

std::function<void(uint64_t, uint64_t)> ProgressLine::Bytes(const std::string& action) {
  return [=, this](uint64_t done, uint64_t all) {
    Draw(absl::StrCat(action, ": ", HumanBytes(done), " of ", HumanBytes(all)));
  };
}

absl::Status Confirm(const std::string& action, bool yes) {
  if (yes) return absl::OkStatus();
  if (isatty(STDIN_FILENO) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("this would ", action, ", and there is no terminal to ask on; pass --yes"));
  }
  std::cerr << "Really " << action << "? This cannot be undone. [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes" ? absl::OkStatus()
                                          : absl::CancelledError("nothing was changed");
}

}  // namespace embank::cli
