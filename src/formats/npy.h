// NumPy's .npy format: a header that is a Python literal, and then one array.

#pragma once

#include <string>

#include "src/formats/tensor.h"

namespace embank::formats {

// The key under which OpenNpy lists the array.
inline constexpr char kNpyKey[] = "array";

// Reads a header of version 1, 2 or 3, and checks the file's size against it.
absl::StatusOr<TensorFile> OpenNpy(const std::string& path, const FileOpener& open);

// The header that goes before the values. The column's type must be one that NumPy has.
std::string NpyHeader(const Column& column, int64_t rows);

}  // namespace embank::formats
