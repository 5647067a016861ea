#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace embank {

// Standard CRC-32C. Crc32c(b, Crc32c(a)) is the checksum of a followed by b.
uint32_t Crc32c(absl::string_view bytes, uint32_t so_far = 0);

}  // namespace embank
