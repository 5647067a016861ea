// The safetensors of a Hugging Face model: one file, or several that each have some of the tensors
// and count from 1, with an index in JSON.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace embank::formats {

// The files of the model that `given` stands for: its folder, its index, or the name that it would
// have as one file. None if `given` is none of these.
absl::StatusOr<std::vector<std::string>> FindModelFiles(const std::string& given);

}  // namespace embank::formats
