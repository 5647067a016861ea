// What the fuzz targets share. Beyond not crashing, a parser must name the file in each error,
// yield only finite values, and yield the same rows however many it is asked for at a time.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "src/formats/row_source.h"
#include "src/formats/tensor.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace embank::fuzz {

inline constexpr char kPath[] = "fuzzed";

// Opens files in memory, whose contents `contents_of` gives for a path. They outlive the readers.
formats::FileOpener InMemory(std::function<absl::string_view(const std::string&)> contents_of);
// The same with one file, whatever the path.
formats::FileOpener InMemory(const uint8_t* data, size_t size);

// These abort if a rule is broken.
void CheckSource(const absl::StatusOr<std::unique_ptr<formats::RowSource>>& source);
void CheckTables(const absl::StatusOr<formats::TensorFile>& file, const formats::FileOpener& open);
void CheckError(const absl::Status& status);

}  // namespace embank::fuzz
