// What a checkpoint keeps in order to recognise the token that made it.
//
// A mark is 16 random bytes of salt, followed by the salt's HMAC-SHA256 under the token and, if the
// token has an owner, by another under the owner's name. It does not give the token away, but it
// lets a guess be tested, so it never leaves the servers.

#pragma once

#include <string>

#include "src/transport/tokens.h"

namespace embank {

std::string NewCreatorMark(const Token& creator);

// Whether the mark is that of the `caller`, of its owner, or of one of the `tokens` that has the
// same owner now. An empty mark is nobody's.
bool IsCreator(const Token& caller, const Tokens& tokens, absl::string_view mark);

}  // namespace embank
