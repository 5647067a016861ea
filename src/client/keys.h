// String keys, which every client turns into ids by TensorFlow's Fingerprint64.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace embank {

int64_t IdOfKey(absl::string_view key);
std::vector<int64_t> IdsOfKeys(std::span<const std::string> keys);

}  // namespace embank
