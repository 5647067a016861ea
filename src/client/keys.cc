#include "src/client/keys.h"

#include <farmhash.h>

#include <algorithm>

namespace embank {

int64_t IdOfKey(absl::string_view key) {
  return static_cast<int64_t>(util::Fingerprint64(key.data(), key.size()));
}

std::vector<int64_t> IdsOfKeys(std::span<const std::string> keys) {
  std::vector<int64_t> ids(keys.size());
  std::ranges::transform(keys, ids.begin(), IdOfKey);
  return ids;
}

}  // namespace embank
