#include "src/client/attempts.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace embank {

void Attempts::NoteProgress() {
  deadline = Now() + timeout;
  backoff.Reset();
}

absl::Status Attempts::WithSideEffect(const absl::Status& status, absl::string_view note) const {
  return status.ok() || !may_have_applied ? status : WithNote(status, note);
}

void Attempts::NoteFailure(const std::string& address, const absl::Status& status) {
  may_have_applied = true;
  // Running out of time says less than what the server said before.
  if (!absl::IsDeadlineExceeded(status) || !last_errors.contains(address))
    last_errors[address] = std::string(status.message());
}

absl::Status Attempts::GiveUp() const {
  std::vector<std::string> addresses;
  std::set<std::string> messages;
  for (const auto& [address, message] : last_errors) {
    addresses.push_back(address);
    messages.insert(message);
  }
  return absl::UnavailableError(
      absl::StrFormat("the server at %s did not take the call within %s (%s); check that it is "
                      "running, or raise the timeout",
                      absl::StrJoin(addresses, ", "), absl::FormatDuration(timeout),
                      absl::StrJoin(messages, "; ")));
}

absl::Status WithNote(const absl::Status& error, absl::string_view note) {
  return {error.code(), absl::StrCat(error.message(), "; ", note)};
}

}  // namespace embank
