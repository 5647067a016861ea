#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace embank {

// A new folder under TMPDIR, removed with all it holds when this is destroyed.
class ScratchFolder {
 public:
  // `./dev` keeps TMPDIR in memory. A test that is about the disk gives this in its place.
  static constexpr char kOnDisk[] = "/var/tmp";

  ScratchFolder() : ScratchFolder(std::filesystem::temp_directory_path()) {}
  explicit ScratchFolder(const std::filesystem::path& parent) : path_(parent / "embank-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace embank
