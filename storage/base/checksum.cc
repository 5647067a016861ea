#include "storage/base/checksum.h"

#include <isa-l/crc.h>

#include "storage/base/bytes.h"

namespace embank {

uint32_t Crc32c(absl::string_view bytes, uint32_t so_far) {
  // ISA-L takes an int length, and inverts neither the seed nor the result.
  uint32_t state = ~so_far;
  while (!bytes.empty()) {
    const absl::string_view run = bytes.substr(0, kGiB);
    state = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(run.data())),
                        static_cast<int>(run.size()), state);
    bytes.remove_prefix(run.size());
  }
  return ~state;
}

}  // namespace embank
