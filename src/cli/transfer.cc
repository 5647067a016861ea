#include "src/cli/transfer.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/errors.h"
#include "src/formats/variable_names.h"

namespace embank::cli {

absl::Status AddKey(const std::string& flag, const std::string& value,
                    std::map<std::string, std::string>& keys) {
  if (flag != "--slot") {
    if (keys.emplace(flag == "--ids" ? formats::kIds : formats::kParameters, value).second) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrFormat("one table has %s twice; put each after the --table that it is for", flag));
  }
  const size_t equals = value.find('=');
  const std::string name = value.substr(0, equals);
  if (equals != std::string::npos && formats::IsSlot(name) &&
      keys.emplace(name, value.substr(equals + 1)).second) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("--slot is %s; give NAME=KEY, at most once for each of %s",
                      formats::Quoted(value), absl::StrJoin(formats::SlotNames(), ", ")));
}

}  // namespace embank::cli
