// How the tokens of word vectors become ids.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embank::formats {

enum class Tokens : uint8_t {
  kText,      // A token's id is the fingerprint of its bytes.
  kIntegers,  // A token is its id.
  kNone,      // Row i has id i.
};

struct TokenChoice {
  std::optional<Tokens> given;  // By the user.
  // The same for a file that looks like an export of ids, if there is another way to know.
  std::optional<Tokens> if_like_export;
};

// TensorFlow's Fingerprint64, by which a string key becomes an id.
int64_t IdOfToken(absl::string_view token);

// The finite number that all of `token` spells, if it does.
std::optional<double> NumberOf(absl::string_view token);

// The same for an int64, which may be written as numpy.savetxt does: 1.200e+01.
std::optional<int64_t> IntegerOf(absl::string_view token);

// Gives the ids of a file's rows in turn, and collects what the user should know about them.
class TokenIds {
 public:
  // `chosen` is false if `tokens` was concluded from the file.
  TokenIds(Tokens tokens, bool chosen) : tokens_(tokens), chosen_(chosen) {}

  // The error lacks the file and the place.
  absl::StatusOr<int64_t> Next(absl::string_view token);

  std::vector<std::string> Notes() const;

 private:
  Tokens tokens_;
  bool chosen_;
  int64_t rows_ = 0;
  bool all_integers_ = true;
  std::string first_with_gap_;
  std::string first_not_utf8_;
  int64_t not_utf8_ = 0;
};

}  // namespace embank::formats
