#include "storage/base/invariant.h"

#include <cstdlib>

#include "storage/base/log.h"

namespace embank {

void FailInvariant(const char* file, int line, const char* condition, absl::string_view found) {
  LogWarning(
      absl::StrCat("stopping because of a bug in Embank; start the server again, and please "
                   "report this: ",
                   condition, " is false at ", file, ":", line, ": ", found));
  std::abort();
}

}  // namespace embank
