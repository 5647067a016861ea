// Finds the format and the files that a user's FILE argument stands for.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace embank::formats {

enum class Format : uint8_t { kTensorFlow, kNpy, kSafetensors, kText };

// Whether a format has room for the weights alone, without names or metadata.
constexpr bool HasOneArray(Format format) {
  return format == Format::kNpy || format == Format::kText;
}

// Whether `path` is a URL of any scheme, also after a library for paths has made gs:/bucket or
// /home/me/gs:/bucket of it. A folder whose name ends in a colon can be given as ./NAME:/ or by its
// absolute path, if it exists.
bool IsUrl(const std::string& path);

struct Input {
  Format format = Format::kText;
  std::vector<std::string> paths;  // The shards in order, or one file, or one checkpoint's prefix.
  bool split_by_tensor = false;    // Each file has whole tensors, and not some rows of all.
};

// A checkpoint may be given as its prefix, one of its files, its folder or a SavedModel. Shards may
// be given as their export was, or with '?' for each digit of their numbers. A Hugging Face model
// may be given as its folder or its index. Other files are taken for word vectors.
absl::StatusOr<Input> FindInput(const std::string& given);

struct Output {
  Format format = Format::kTensorFlow;
  std::string path;  // For a checkpoint, its prefix.
};

// Goes by the extension. A name with none that is known is a checkpoint's prefix.
absl::StatusOr<Output> PlanOutput(const std::string& given);

// NAME-00001-of-00004.EXTENSION, for NAME.EXTENSION.
std::string ShardPath(const std::string& path, int shard, int shards);

// Whether `path` is named like one of several shards that count from 0, and the first exists.
bool IsOneOfShards(const std::string& path);

}  // namespace embank::formats
