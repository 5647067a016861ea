// Checks of what our own code promises itself. Bad input and failing disks get a Status instead.
#pragma once

#include "absl/base/optimization.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

// Ends the process, in every build, unless the condition holds. The other arguments are as for
// absl::StrCat and say what was found; they are evaluated only then. Going on could store wrong
// rows, while a crash loses nothing that was acknowledged.
#define EMBANK_INVARIANT(condition, ...) \
  (ABSL_PREDICT_TRUE(condition)          \
       ? void()                          \
       : ::embank::FailInvariant(__FILE__, __LINE__, #condition, absl::StrCat(__VA_ARGS__)))

namespace embank {

[[noreturn]] void FailInvariant(const char* file, int line, const char* condition,
                                absl::string_view found);

}  // namespace embank
