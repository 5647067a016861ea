// The state of one call across its retries.

#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "storage/base/backoff.h"
#include "storage/base/clock.h"

namespace embank {

struct Attempts {
  static constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
  static constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

  // The timeout limits the time without progress, and not the length of a stream.
  void NoteProgress();
  void NoteFailure(const std::string& address, const absl::Status& status);

  // Adds to an error what an earlier attempt may have left behind.
  absl::Status WithSideEffect(const absl::Status& status, absl::string_view note) const;
  // The error for when the time is up.
  absl::Status GiveUp() const;

  absl::Duration timeout;
  std::string to;  // The server to prefer, if any.
  absl::Time deadline = Now() + timeout;
  Backoff backoff{kFirstPause, kLongestPause};
  bool may_have_applied = false;  // An attempt has failed in a way that leaves its effect unknown.

  std::map<std::string, std::string> last_errors;  // By address.
  std::set<std::string> with_other_store;  // Addresses that have answered with another store.
};

// The error with the note at the end of its message, and without its payloads.
absl::Status WithNote(const absl::Status& error, absl::string_view note);

}  // namespace embank
