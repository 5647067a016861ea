// Runs a fuzz target without libFuzzer: on each file in a folder, and on that file cut short.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "tests/fuzz/support.h"

int main(int argc, char** argv) try {
  constexpr size_t kCuts = 64;
  int seeds = 0;
  for (const auto& entry : std::filesystem::directory_iterator(argc == 2 ? argv[1] : ".")) {
    std::cout << entry.path() << '\n' << std::flush;
    std::ifstream file(entry.path(), std::ios::binary);
    const std::vector<uint8_t> seed(std::istreambuf_iterator<char>(file), {});
    for (size_t cut = 0; cut <= kCuts; ++cut) {
      // A copy, so that a sanitizer sees reads past its end.
      const std::vector<uint8_t> input(seed.data(), seed.data() + seed.size() * cut / kCuts);
      LLVMFuzzerTestOneInput(input.data(), input.size());
    }
    ++seeds;
  }
  return seeds > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
