// The .safetensors format: the length of a header, the header in JSON, and then the tensors.

#pragma once

#include <span>
#include <string>

#include "src/formats/tensor.h"

namespace embank::formats {

// Reads the header, and checks that its tensors fill the rest of the file exactly.
absl::StatusOr<TensorFile> OpenSafetensors(const std::string& path, const FileOpener& open);

// What goes before the columns, which follow in their order. Keys and metadata are UTF-8.
std::string SafetensorsHeader(std::span<const Column> columns, int64_t rows,
                              const Metadata& metadata);

}  // namespace embank::formats
