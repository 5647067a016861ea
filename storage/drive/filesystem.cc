#include "storage/drive/filesystem.h"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "storage/drive/local_file.h"

namespace embank {

absl::StatusOr<Filesystem> FilesystemOf(const std::string& folder) {
  std::error_code error;
  std::filesystem::path place = std::filesystem::absolute(folder, error);
  if (!error) place = std::filesystem::weakly_canonical(place, error);
  if (error) return FileError("find", folder, error.value());
  struct stat facts = {};
  while (stat(place.c_str(), &facts) != 0) {
    if (errno != ENOENT || !place.has_relative_path()) return FileError("examine", folder, errno);
    place = place.parent_path();
  }
  const std::filesystem::space_info space = std::filesystem::space(place, error);
  if (error) return FileError("examine", folder, error.value());
  for (struct stat above = {}; place.has_relative_path() &&
                               stat(place.parent_path().c_str(), &above) == 0 &&
                               above.st_dev == facts.st_dev;) {
    place = place.parent_path();
  }
  return Filesystem{facts.st_dev, place, space.capacity, space.available};
}

bool LooksUnmounted(const std::string& former, const std::string& present) {
  return present != former && !present.empty() &&
         (present == "/" || former.starts_with(present + "/"));
}

}  // namespace embank
