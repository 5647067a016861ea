#include "src/transport/creator_mark.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "storage/base/random.h"

namespace embank {
namespace {

constexpr size_t kSaltBytes = 16;
constexpr size_t kDigestBytes = SHA256_DIGEST_LENGTH;

std::string DigestOf(absl::string_view salt, absl::string_view key) {
  std::array<unsigned char, kDigestBytes> digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(salt.data()), salt.size(), digest.data(),
           nullptr) == nullptr) {
    std::abort();  // Out of memory. Digests of zeros would all match.
  }
  return {digest.begin(), digest.end()};
}

}  // namespace

std::string NewCreatorMark(const Token& creator) {
  std::string salt(kSaltBytes, 0);
  for (char& byte : salt) byte = static_cast<char>(RandomBits());
  return absl::StrCat(salt, DigestOf(salt, creator.secret),
                      creator.owner.empty() ? "" : DigestOf(salt, creator.owner));
}

bool IsCreator(const Token& caller, const Tokens& tokens, absl::string_view mark) {
  if (mark.size() < kSaltBytes + kDigestBytes) return false;
  const absl::string_view salt = mark.substr(0, kSaltBytes);
  const auto has_made_it = [&](const Token& token) {
    return mark.substr(kSaltBytes, kDigestBytes) == DigestOf(salt, token.secret);
  };
  if (has_made_it(caller)) return true;
  if (caller.owner.empty()) return false;
  return mark.substr(kSaltBytes + kDigestBytes) == DigestOf(salt, caller.owner) ||
         std::ranges::any_of(tokens, [&](const Token& token) {
           return token.owner == caller.owner && has_made_it(token);
         });
}

}  // namespace embank
