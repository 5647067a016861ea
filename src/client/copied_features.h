// Copies what a call in the background reads, so that its caller may change or free the original.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "src/client/client.h"

namespace embank {

// Owns what the copies that it returns point to. Not thread-safe.
class CopiedFeatures {
 public:
  // A lookup's `rows` and `found` still point to the caller's buffers.
  std::vector<LookupFeature> Copy(std::span<const LookupFeature> features);
  std::vector<UpdateFeature> Copy(std::span<const UpdateFeature> features);

  template <typename T>
  std::span<const T> CopyArray(std::span<const T> values) {
    if (values.empty()) return {};
    bytes_ += values.size_bytes();
    return Own(std::vector<T>(values.begin(), values.end()));
  }

  // The size of the arrays copied so far.
  size_t bytes() const { return bytes_; }

 private:
  template <typename T>
  const T& Own(T value) {
    auto owned = std::make_shared<const T>(std::move(value));
    owned_.push_back(owned);
    return *owned;
  }

  std::optional<BagsView> CopyBags(std::optional<BagsView> bags);

  std::vector<std::shared_ptr<const void>> owned_;
  size_t bytes_ = 0;
};

}  // namespace embank
