// The frame around every small stored object: magic, format version, length and checksum.

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embank {

// One version covers all stored formats. A release reads its own and every older one.
inline constexpr uint32_t kFormatVersion = 2;

// Bytes that an envelope adds to its payload.
inline constexpr size_t kEnvelopeBytes = 24;

// `magic` has 8 bytes and names the kind of object. The envelope has the lowest version that reads
// that kind rightly, so an object that later formats left alone keeps its bytes.
std::string Seal(absl::string_view magic, absl::string_view payload);

// Returns the payload, which points into `sealed`. `name` is the object's name in errors.
// DataLoss: another kind of object, or damaged. FailedPrecondition: from a newer release.
absl::StatusOr<absl::string_view> Unseal(absl::string_view magic, absl::string_view sealed,
                                         absl::string_view name);

// Unseals and parses a protobuf message.
template <typename Message>
absl::StatusOr<Message> UnsealMessage(absl::string_view magic, absl::string_view sealed,
                                      absl::string_view name) {
  const absl::StatusOr<absl::string_view> payload = Unseal(magic, sealed, name);
  if (!payload.ok()) return payload.status();
  Message message;
  if (!message.ParseFromArray(payload->data(), static_cast<int>(payload->size()))) {
    return absl::DataLossError(std::string(name) + " does not parse; restore it from a backup");
  }
  return message;
}

}  // namespace embank
