#include "src/cli/export_source.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/table/table.h"

namespace embank::cli {

std::string DescribeSource(const v1::TableInfo& table, std::optional<int64_t> since_step) {
  v1::Source source;
  source.set_uid(table.uid());
  source.set_line(table.line());
  source.set_version(table.version());
  if (table.has_step()) source.set_step(table.step());
  if (since_step) source.set_since_step(*since_step);
  std::string json;
  return google::protobuf::util::MessageToJsonString(source, &json).ok() ? json : "";
}

absl::StatusOr<std::optional<v1::Source>> ParseSource(const std::string& path,
                                                      const std::string& json) {
  if (json.empty()) return std::nullopt;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  v1::Source source;
  if (google::protobuf::util::JsonStringToMessage(json, &source, options).ok()) return source;
  return formats::Unusable(path, "its record of the table's version is damaged; export it again");
}

absl::Status CheckFollows(const std::string& path, const v1::Source& file,
                          const v1::TableInfo& copy) {
  const v1::Source& reached = copy.source();
  const std::string label = TableLabel(copy.definition().name());
  const auto refuse = [&](const std::string& why) { return formats::Unusable(path, why); };
  if (!copy.has_source() || (file.uid() != reached.uid() && file.since_step() == 0))
    return absl::OkStatus();
  if (file.uid() != reached.uid() || file.line() != reached.line()) {
    return refuse(absl::StrFormat(
        "%s is a copy of another table, or of this one before or after a restore or a replacement; "
        "start again, by importing a whole export with --replace",
        label));
  }
  if (file.version() < reached.version()) {
    return refuse(absl::StrFormat("it is older than what %s has, which is of step %d; leave it out",
                                  label, reached.step()));
  }
  const int64_t latest = reached.has_step() ? reached.step() : -1;
  if (file.version() == reached.version() || file.since_step() - 1 <= latest)
    return absl::OkStatus();
  return refuse(absl::StrFormat(
      "it has the changes from step %d on, and %s has those up to step %d; merge the files in "
      "between first, or export again with --since-step %d",
      file.since_step(), label, reached.step(), reached.step()));
}

}  // namespace embank::cli
