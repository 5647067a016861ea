// Which files belong to a Python library, and so are left to the package's embank.io.

#pragma once

#include <string>

namespace embank::formats {

// Whether `path` is a gs:// or s3:// URL.
bool IsInBucket(const std::string& path);

// Goes by the name, by a file's first bytes, and by the marks in and below a folder.
bool PythonReads(const std::string& path);
bool PythonWrites(const std::string& path);

}  // namespace embank::formats
