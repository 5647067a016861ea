#include "src/cli/transfer.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/formats/errors.h"
#include "src/formats/variable_names.h"

namespace embank::cli {

absl::StatusOr<std::map<std::string, std::string>> KeysOf(const TransferFlags& flags) {
  formats::Roles keys;
  if (flags.tensor) keys[formats::kParameters] = *flags.tensor;
  if (flags.ids) keys[formats::kIds] = *flags.ids;
  for (const std::string& slot : flags.slots) {
    const size_t equals = slot.find('=');
    const std::string name = slot.substr(0, equals);
    if (equals == std::string::npos || std::ranges::count(formats::SlotNames(), name) == 0 ||
        !keys.emplace(name, slot.substr(equals + 1)).second) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--slot is %s; give NAME=KEY, at most once for each of %s",
                          formats::Quoted(slot), absl::StrJoin(formats::SlotNames(), ", ")));
    }
  }
  return keys;
}

}  // namespace embank::cli
