// For tests that write a Journal themselves.

#pragma once

#include "storage/journal/journal.h"

namespace embank {

inline absl::Status AppendTo(Journal& journal, absl::string_view record) {
  return journal.AppendAt(journal.state().position + 1, {&record, 1});
}

}  // namespace embank
