#include "tests/support/rot.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

namespace embank {

std::vector<std::string> FilesBelow(const std::string& folder, const std::string& part) {
  std::vector<std::string> files;
  std::error_code error;
  std::error_code ignored;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->is_regular_file(ignored) &&
        entry->path().filename().string().find(part) != std::string::npos) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void FlipBit(const std::string& path, uint64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  if (char byte = 0; file.seekg(static_cast<std::streamoff>(offset)).get(byte))
    file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1 << offset % 8));
}

void RotAnyFile(const std::string& folder, uint64_t seed) {
  constexpr uint64_t kSectorBytes = 512;
  std::mt19937_64 random(seed);
  const uint64_t target = random() % 10;
  const std::vector<std::string> files = FilesBelow(folder, target < 6   ? ".sst"
                                                            : target < 8 ? "MANIFEST"
                                                                         : "");
  if (files.empty()) return;
  const std::string& path = files[random() % files.size()];
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error || size == 0) return;
  const uint64_t offset = random() % size;
  if (const uint64_t harm = random() % 10; harm < 7) {
    FlipBit(path, offset);
  } else if (harm == 7) {
    const uint64_t start = offset / kSectorBytes * kSectorBytes;
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
            .seekp(static_cast<std::streamoff>(start))
        << std::string(std::min(kSectorBytes, size - start), '\0');
  } else if (harm == 8) {
    std::filesystem::resize_file(path, offset, error);
  } else {
    std::filesystem::remove(path, error);
  }
}

}  // namespace embank
