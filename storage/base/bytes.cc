#include "storage/base/bytes.h"

#include "absl/strings/str_format.h"

namespace embank {

std::string HumanBytes(uint64_t bytes) {
  if (bytes < kKiB) return absl::StrFormat("%d B", bytes);
  auto value = static_cast<double>(bytes) / kKiB;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (value < kKiB) return absl::StrFormat("%.1f %s", value, unit);
    value /= kKiB;
  }
  return absl::StrFormat("%.1f TiB", value);
}

}  // namespace embank
